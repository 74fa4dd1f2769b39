package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Span is a run of bare addresses, First to Last, that may be dialled on Ports.
type Span struct {
	First, Last netip.Addr
	Ports       verdict.Ports
}

// Literals returns what JudgeLiteral allows as sorted, disjoint spans, for a
// packet filter. Two things have no such shape. Addresses under a NAT64 prefix
// shorter than /96 are left out, and so stay closed. ISATAP addresses are
// judged by their outer form, which is where a packet to them goes.
func (p *Profile) Literals() []Span {
	var prefixes []netip.Prefix
	for _, g := range p.groups {
		for _, literal := range g.Literals {
			prefixes = append(prefixes, literal.Prefix)
		}
	}
	if prefixes == nil {
		return nil
	}
	return spansOf(p.edges(prefixes), func(addr netip.Addr) (verdict.Ports, bool) {
		var ruling Ruling
		p.JudgeLiteral(addr, 0, &ruling)
		return ruling.Ports, ruling.Outcome != verdict.Deny && !p.underShortNAT64(addr)
	})
}

func (p *Profile) underShortNAT64(addr netip.Addr) bool {
	return slices.ContainsFunc(p.nat64, func(n netip.Prefix) bool { return n.Bits() < 96 && n.Contains(addr) })
}

// spansOf judges each stretch between two edges by its first address, and joins the open ones that have the same ports.
func spansOf(edges []netip.Addr, judge func(netip.Addr) (ports verdict.Ports, open bool)) (spans []Span) {
	for i, first := range edges {
		ports, open := judge(first)
		if !open || first.Is4In6() {
			continue
		}
		last := lastOf(netip.PrefixFrom(first, 0))
		if i+1 < len(edges) && edges[i+1].Is4() == first.Is4() {
			last = edges[i+1].Prev()
		}
		if n := len(spans) - 1; n >= 0 && spans[n].Last.Next() == first && slices.Equal(spans[n].Ports, ports) {
			spans[n].Last = last
		} else {
			spans = append(spans, Span{first, last, ports})
		}
	}
	return spans
}

// edges returns, in order, every address at which a ruling can differ from the one before.
func (p *Profile) edges(prefixes []netip.Prefix) []netip.Addr {
	// A list may have millions of ranges, of which only those that meet a literal matter.
	// An IPv6 literal can meet an IPv4 range through NAT64 or 6to4.
	var literals cidr.Set
	for _, prefix := range prefixes {
		literals.Insert(prefix)
	}
	for _, list := range p.denyRanges {
		for prefix := range list.ranges.All() {
			if literals.Overlaps(prefix) || prefix.Addr().Is4() && literals.Overlaps(netip.MustParsePrefix("::/0")) {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	for _, r := range baseline {
		prefixes = append(prefixes, r.Prefix)
	}
	for _, table := range p.denyCIDR {
		for prefix := range table.All() {
			prefixes = append(prefixes, prefix)
		}
	}
	prefixes = append(prefixes, netip.MustParsePrefix("0.0.0.0/0"))
	wrappers := append([]netip.Prefix{wellKnownNAT64, mappedIPv4, sixToFour}, p.nat64...)
	var edges []netip.Addr
	add := func(prefix netip.Prefix) {
		edges = append(edges, prefix.Addr())
		if next := lastOf(prefix).Next(); next.IsValid() {
			edges = append(edges, next)
		}
	}
	for _, prefix := range prefixes {
		add(prefix)
		for _, wrapper := range wrappers {
			if prefix.Addr().Is4() && (wrapper.Bits() == 96 || wrapper == sixToFour) {
				add(netip.PrefixFrom(embed(wrapper, prefix.Addr().As4()), wrapper.Bits()+prefix.Bits()))
			}
		}
	}
	for _, wrapper := range wrappers {
		add(wrapper)
	}
	slices.SortFunc(edges, netip.Addr.Compare)
	return slices.Compact(edges)
}

func lastOf(prefix netip.Prefix) netip.Addr {
	b := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(b); bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(b)
	return last
}
