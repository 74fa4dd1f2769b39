package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Gateway is what the rules need to know of a gateway line.
type Gateway struct {
	Ports verdict.Ports // those that it listens on beside 80 and 443
	At    verdict.Origin
}

// maxGatewayPorts bounds the listeners, of which each port takes one for each bind address.
const maxGatewayPorts = 256

// ParseGatewayPorts reads the PORTS of a gateway line, and returns those beside 80 and 443.
func ParseGatewayPorts(s string) (verdict.Ports, error) {
	ports, err := verdict.ParsePorts(s)
	if len(slices.Collect(each(ports))) > maxGatewayPorts {
		return nil, fmt.Errorf("a gateway listens on %d ports at most: for more, use proxy", maxGatewayPorts)
	}
	return without(ports, verdict.WebPorts()), err
}

type soleHost struct {
	host      verdict.Host
	ambiguous bool
}

// SoleHost returns the one exact name that the rules allow on a port, which is
// where a gateway leads a connection that names no host. It is "" if they allow
// none. It reports ambiguous if they allow several, or if a wildcard or the
// profile's own ports cover the port. Hosts under allow_private do not count,
// since clients dial them directly.
func (p *Profile) SoleHost(port uint16) (host verdict.Host, ambiguous bool) {
	// The search reads every rule, and a list may hold millions.
	cached, ok := p.soleHosts.Load(port)
	if !ok {
		cached = p.findSoleHost(port)
		p.soleHosts.Store(port, cached)
	}
	return cached.(soleHost).host, cached.(soleHost).ambiguous
}

func (p *Profile) findSoleHost(port uint16) (found soleHost) {
	if p.ports.Contains(port) {
		return soleHost{ambiguous: true}
	}
	for _, set := range slices.Concat(p.allow, p.added) {
		for i := range set.rules {
			rule := &set.rules[i]
			if !rule.terms.ports.Contains(port) || !p.leadsToGateway(rule) {
				continue
			}
			if rule.reach != Exact || found.host != "" && found.host != rule.host() {
				return soleHost{ambiguous: true}
			}
			found.host = rule.host()
		}
	}
	return found
}

// leadsToGateway reports whether a rule has names that a gateway answers with its own address.
func (p *Profile) leadsToGateway(rule *allowRule) bool {
	return rule.terms.private == nil && !p.Denies(sample(rule.reach, rule.host()), new(verdict.Rule))
}

// LintGateway finds the ports that the rules allow, but on which a gateway cannot serve them.
func (p *Policy) LintGateway(gateway *Gateway) []Warning {
	const otherWays = "or have those clients use proxy, or make their profile direct"
	served := verdict.WebPorts().Union(gateway.Ports)
	found := map[Warning]bool{} // Profiles share lines.
	checkServed := func(rule verdict.Rule, ports verdict.Ports) {
		if closed := without(ports, served); len(closed) > 0 {
			found[Warning{rule.Origin, fmt.Sprintf("%s %s has port %s, on which the gateway does not listen: add it to the gateway line, %s", rule.Directive, rule.Pattern, closed, otherWays)}] = true
		}
	}
	for i, profile := range p.Profiles {
		if profile.Direct {
			continue
		}
		checkServed(profile.portsRule, profile.ports)
		for _, set := range profile.allow {
			for j := range set.rules {
				if rule := &set.rules[j]; rule.terms.ports != nil && profile.leadsToGateway(rule) {
					checkServed(rule.rule(), rule.terms.ports)
				}
			}
		}
		var ambiguous verdict.Ports
		for port := range each(gateway.Ports) {
			if _, several := profile.SoleHost(port); several {
				ambiguous = ambiguous.Add(verdict.Ports{{First: port, Last: port}})
			}
		}
		if ambiguous != nil {
			at, who := gateway.At, "the guard"
			if len(p.Spec.Profiles) > 0 {
				at, who = cmp.Or(p.Spec.Profiles[i].At, at), "profile "+profile.Name
			}
			found[Warning{at, fmt.Sprintf("%s allows more than one exact name on port %s, so the gateway refuses connections there as ambiguous_host: leave one name, %s", who, ambiguous, otherWays)}] = true
		}
	}
	return slices.SortedFunc(maps.Keys(found), compareWarnings)
}
