package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// serviceRange stands for a cluster's Service or pod range where that lies outside the
// private ranges. It is Private, so that a gateway neither answers for it nor dials it.
var serviceRange = Range{Kind: Private, Name: "address of a Service", Source: "Kubernetes"}

// ParseService reads the NAME.NAMESPACE.svc.DOMAIN[:PORTS] of an allow_service rule.
func ParseService(s string) (Pattern, error) {
	p, err := ParsePattern(s)
	if err != nil {
		return Pattern{}, err
	}
	if p.Reach != Exact || !strings.HasPrefix(string(p.Host.Parent().Parent()), "svc.") {
		return Pattern{}, fmt.Errorf("%q is not the full name of one Service: write it as NAME.NAMESPACE.svc.cluster.local:PORT", s)
	}
	return p, nil
}

// AddService adds an allow_service rule. It covers the Service's name and all
// below it, which are the names of its pods and its SRV records.
func (g *Group) AddService(p Pattern, at verdict.Origin) {
	var private []netip.Prefix
	for _, r := range baseline {
		if r.Kind == Private {
			private = append(private, r.Prefix)
		}
	}
	p.Reach = subtree
	g.Allow.Add(p, private, at)

	labels := strings.SplitN(string(p.Host), ".", 4)
	for n := 1; n <= 3; n++ {
		short := verdict.Host(strings.Join(labels[:n], "."))
		rule := verdict.Rule{Directive: verdict.RuleSearch, Pattern: "short for " + string(p.Host), Origin: at}
		g.shortNames.add(short, shortName{p.Host[len(short):], rule})
	}
}

// shortName is one way in which a pod's search list leads to an allowed Service.
//
// Where the Service has no record of the type asked, as for AAAA, glibc searches on
// and at last asks for the short name itself. That query must not go to the outside
// resolver, where a stranger may own search.tools, and it is no attempt to get out.
type shortName struct {
	rest verdict.Host // what the search list adds, with its first dot
	rule verdict.Rule
}

// shortNames has the Services for which each name is short.
type shortNames map[verdict.Host][]shortName

func (s *shortNames) add(short verdict.Host, name shortName) {
	if *s == nil {
		*s = shortNames{}
	}
	if !slices.ContainsFunc((*s)[short], func(other shortName) bool { return other.rest == name.rest }) {
		(*s)[short] = append((*s)[short], name)
	}
}

// appendFull appends the full names for which host is short.
func (s *shortNames) appendFull(names []verdict.Host, host verdict.Host) []verdict.Host {
	for _, short := range s.find(host) {
		names = append(names, host+short.rest)
	}
	return names
}

// find returns the Services for which host, or a name that it lies under, is short.
func (s *shortNames) find(host verdict.Host) []shortName {
	if *s == nil {
		return nil
	}
	// A Service's first label stands only for itself: one called "app" must not hide a top-level domain.
	for name := host; name != "" && (name == host || name.Parent() != ""); name = name.Parent() {
		if found := (*s)[name]; found != nil {
			return found
		}
	}
	return nil
}

// IsShortName reports whether host is what pods would write for a Service that the profile allows.
func (p *Profile) IsShortName(host verdict.Host) bool {
	return slices.ContainsFunc(p.groups, func(g *Group) bool { return g.shortNames.find(host) != nil })
}

// ScreenAnswer is Screen for a caller that knows whether a CNAME led to the address.
// If none did and host is under allow_service, the cluster chose the address, and
// deny_cidr does not bind it: that is how a Service range is closed to every other name.
func (p *Profile) ScreenAnswer(host verdict.Host, throughCNAME bool, addr netip.Addr, s *Screening) {
	p.Screen(host, addr, s)
	if throughCNAME || s.Reason == verdict.PrivateIPRange {
		return
	}
	for _, g := range p.groups {
		if len(g.Allow.private) == 0 {
			continue
		}
		g.Allow.match(host, func(rule *allowRule) {
			if rule.reach != subtree {
				return
			}
			s.Reason, s.Rule = "", rule.rule()
			if s.Range == nil {
				s.Range, s.Form = &serviceRange, addr
			}
		})
	}
}

// Service is the name of a Kubernetes Service.
type Service struct {
	Namespace, Name string
	Host            verdict.Host // NAME.NAMESPACE.svc.DOMAIN
}

// ServiceOf returns the Service that host would name or lie under, by its form alone.
func (p *Policy) ServiceOf(host verdict.Host) (Service, bool) {
	for _, suffix := range p.search {
		if suffix.Reach != OneLabel || !strings.HasPrefix(string(suffix.Host), "svc.") || suffix.cut(host) == "" {
			continue
		}
		for host.Parent().Parent() != suffix.Host {
			host = host.Parent()
		}
		labels := strings.SplitN(string(host), ".", 3)
		return Service{Name: labels[0], Namespace: labels[1], Host: host}, true
	}
	return Service{}, false
}
