package policy

import (
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Gateway is what the rules need to know of a gateway line.
type Gateway struct {
	Ports verdict.Ports // those that it listens on beside 80 and 443
}

// webPorts are the ports on which a connection names its host.
var webPorts = verdict.Ports{{First: 80, Last: 80}, {First: 443, Last: 443}}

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
