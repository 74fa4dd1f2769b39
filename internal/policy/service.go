package policy

import (
	"fmt"
	"net/netip"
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
