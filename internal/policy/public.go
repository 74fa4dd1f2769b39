package policy

import (
	"net/netip"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Public returns the addresses that the baseline does not withhold, as sorted, disjoint
// spans without ports, for a packet filter. All of a NAT64 prefix shorter than /96
// counts, since the addresses inside it have no such shape.
func (p *Profile) Public() []Span {
	return spansOf((&Profile{nat64: p.nat64}).edges(nil), func(addr netip.Addr) (verdict.Ports, bool) {
		return nil, !p.Withholds(addr) || p.underShortNAT64(addr)
	})
}
