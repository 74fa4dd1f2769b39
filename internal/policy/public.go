package policy

import (
	"net/netip"
	"slices"
)

// Public returns the addresses that the baseline does not withhold, as sorted, disjoint
// spans without ports, for a packet filter. All of a NAT64 prefix shorter than /96
// counts, since the addresses inside it have no such shape.
func (p *Profile) Public() (spans []Span) {
	edges := (&Profile{nat64: p.nat64}).edges(nil)
	for i, first := range edges {
		if first.Is4In6() || !p.mayBePublic(first) {
			continue
		}
		last := lastOf(netip.PrefixFrom(first, 0))
		if i+1 < len(edges) && edges[i+1].Is4() == first.Is4() {
			last = edges[i+1].Prev()
		}
		if n := len(spans) - 1; n >= 0 && spans[n].Last.Next() == first {
			spans[n].Last = last
		} else {
			spans = append(spans, Span{First: first, Last: last})
		}
	}
	return spans
}

func (p *Profile) mayBePublic(addr netip.Addr) bool {
	return !p.Withholds(addr) || slices.ContainsFunc(p.nat64, func(n netip.Prefix) bool { return n.Bits() < 96 && n.Contains(addr) })
}
