package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Withholds reports whether addr, or an IPv4 address inside it, lies in the baseline, and so is not public.
func (p *Profile) Withholds(addr netip.Addr) bool {
	forms := unwrap(addr, p.nat64)
	return slices.ContainsFunc(forms.judged(), func(form netip.Addr) bool { return withheldRange(form) != nil })
}

// AllowsExactly reports whether an allow rule with no wildcard has host on port.
func (p *Profile) AllowsExactly(host verdict.Host, port uint16) (found bool) {
	for _, set := range slices.Concat(p.allow, p.added) {
		set.match(host, func(rule *allowRule) {
			found = found || rule.reach == Exact && rule.terms.private == nil && rule.portsOr(p.ports).Contains(port)
		})
	}
	return found
}
