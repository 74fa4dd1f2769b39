package policy

import (
	"fmt"
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// claim is an allow rule of an EgressPolicy that needs ports of the gateway for its host alone.
// Whether it gets them depends on the other policies of each pod.
type claim struct {
	host  verdict.Host
	web   verdict.Ports // the rule's ports that any number of hosts can share
	ports verdict.Ports
	index int
	word  string
}

// claim adds the ports that the extension has not claimed yet, so it has no more claims than the gateway has ports.
func (e *Extension) claim(c claim) {
	for _, earlier := range e.claims {
		c.ports = without(c.ports, earlier.ports)
	}
	if len(c.ports) > 0 {
		e.claims = append(e.claims, c)
	}
}

// claimant returns the host for which the extension claims a port, or "".
func (e *Extension) claimant(port uint16) verdict.Host {
	if at := slices.IndexFunc(e.claims, func(c claim) bool { return c.ports.Contains(port) }); at >= 0 {
		return e.claims[at].host
	}
	return ""
}

// servedPorts returns those of a pattern's ports, beyond 80 and 443, that a gateway can lead to its host.
func (p *Profile) servedPorts(pattern Pattern, ports verdict.Ports, gateway *Gateway, e *Extension, refuse func(RefusalReason, string)) (served verdict.Ports) {
	names := Pattern{Reach: pattern.Reach, Host: pattern.Host}
	if closed := without(ports, gateway.Ports); len(closed) > 0 {
		refuse(NotServed, fmt.Sprintf("the gateway does not listen on port %s, so it cannot serve %s there", closed, names))
	}
	var ambiguous verdict.Ports
	for port := range each(shared(ports, gateway.Ports)) {
		one := verdict.Ports{{First: port, Last: port}}
		host, several := p.SoleHost(port)
		if host == "" {
			host = e.claimant(port)
		}
		if several || pattern.Reach != Exact || host != "" && host != pattern.Host {
			ambiguous = ambiguous.Add(one)
		} else {
			served = served.Add(one)
		}
	}
	if len(ambiguous) > 0 {
		refuse(NotServed, fmt.Sprintf("on port %s the gateway leads to one exact name only, and with %s there would be more", ambiguous, names))
	}
	return served
}

// settle gives each port to the oldest claim on it, so that a new policy cannot break one that works.
func settle(extensions []*Extension) *AllowSet {
	won := new(AllowSet)
	var taken verdict.Ports
	for _, e := range extensions {
		for _, c := range e.claims {
			if free := without(c.ports, taken); len(free) > 0 {
				won.Add(Pattern{Reach: Exact, Host: c.host, Ports: c.web.Union(free)}, nil, verdict.Origin{File: e.source, Line: c.index + 1})
				taken = taken.Add(free)
			}
		}
	}
	return won
}

// LostTo returns the rules that lose a port of the gateway to another host, for a pod that has the older extensions too.
func (e *Extension) LostTo(older ...*Extension) (lost []Refusal) {
	for _, c := range e.claims {
		open := c.ports
		for _, o := range older {
			for _, first := range o.claims {
				both := shared(open, first.ports)
				if len(both) > 0 && first.host != c.host {
					text := fmt.Sprintf("on port %s the gateway leads to one exact name only, and for the pods that the older %s also selects that is %s", both, o.source, first.host)
					lost = append(lost, Refusal{verdict.RuleAllow, c.index, c.word, NotServed, text})
				}
				open = without(open, both)
			}
		}
	}
	return lost
}
