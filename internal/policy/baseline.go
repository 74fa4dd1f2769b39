// Package policy holds the rules on names, addresses and ports. It is pure:
// it uses neither the network nor the clock.
package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/cidr"
)

// Kind says which exception, if any, can open a range.
type Kind uint8

// The kinds of range.
const (
	Reserved Kind = iota // nothing opens it
	Metadata             // a cloud's metadata or host service; nothing opens it
	Loopback             // allow_literal can open it
	Private              // allow_private and allow_literal can open it
	Public               // a globally reachable hole in a wider range
)

// Range is one line of the baseline. Where ranges nest, the narrowest counts.
type Range struct {
	Prefix netip.Prefix
	Kind   Kind
	Name   string
	Source string
	text   string // Prefix, printed once
}

func entry(prefix string, kind Kind, name, source string) Range {
	return Range{netip.MustParsePrefix(prefix), kind, name, source, prefix}
}

// baseline is every block that the IANA special-purpose registries do not mark
// globally reachable, with multicast, the IPv6 space outside 2000::/3, and the
// clouds' metadata addresses. Mapped, NAT64 and 6to4 blocks are in embedded.go.
var baseline = []Range{
	entry("0.0.0.0/8", Reserved, "this network", "RFC 791"),
	entry("10.0.0.0/8", Private, "private use", "RFC 1918"),
	entry("100.64.0.0/10", Private, "shared address space", "RFC 6598"),
	entry("100.96.0.96/32", Metadata, "Volcano Engine and BytePlus metadata", "BytePlus"),
	entry("100.100.100.200/32", Metadata, "Alibaba Cloud metadata", "Alibaba Cloud"),
	entry("127.0.0.0/8", Loopback, "loopback", "RFC 1122"),
	entry("168.63.129.16/32", Metadata, "Azure host services", "Microsoft Azure"),
	entry("169.254.0.0/16", Metadata, "link-local and cloud metadata", "RFC 3927"),
	entry("172.16.0.0/12", Private, "private use", "RFC 1918"),
	entry("192.0.0.0/24", Reserved, "IETF protocol assignments", "RFC 6890"),
	entry("192.0.0.9/32", Public, "Port Control Protocol anycast", "RFC 7723"),
	entry("192.0.0.10/32", Public, "TURN anycast", "RFC 8155"),
	entry("192.0.0.192/32", Metadata, "Oracle Cloud metadata", "Oracle Cloud"),
	entry("192.0.2.0/24", Reserved, "documentation", "RFC 5737"),
	entry("192.88.99.0/24", Reserved, "deprecated 6to4 relay anycast", "RFC 7526"),
	entry("192.168.0.0/16", Private, "private use", "RFC 1918"),
	entry("198.18.0.0/15", Reserved, "benchmarking", "RFC 2544"),
	entry("198.51.100.0/24", Reserved, "documentation", "RFC 5737"),
	entry("203.0.113.0/24", Reserved, "documentation", "RFC 5737"),
	entry("224.0.0.0/4", Reserved, "multicast", "RFC 5771"),
	entry("240.0.0.0/4", Reserved, "reserved and broadcast", "RFC 1112"),

	entry("::/3", Reserved, "outside global unicast", "RFC 4291"),
	entry("::/128", Reserved, "unspecified", "RFC 4291"),
	entry("::1/128", Loopback, "loopback", "RFC 4291"),
	entry("2001::/23", Reserved, "IETF protocol assignments", "RFC 2928"),
	entry("2001::/32", Reserved, "Teredo", "RFC 4380"),
	entry("2001:1::1/128", Public, "Port Control Protocol anycast", "RFC 7723"),
	entry("2001:1::2/128", Public, "TURN anycast", "RFC 8155"),
	entry("2001:1::3/128", Public, "DNS-SD registration anycast", "RFC 9665"),
	entry("2001:3::/32", Public, "AMT", "RFC 7450"),
	entry("2001:4:112::/48", Public, "AS112", "RFC 7535"),
	entry("2001:20::/28", Public, "ORCHIDv2", "RFC 7343"),
	entry("2001:30::/28", Public, "drone remote ID tags", "RFC 9374"),
	entry("2001:db8::/32", Reserved, "documentation", "RFC 3849"),
	entry("3fff::/20", Reserved, "documentation", "RFC 9637"),
	entry("4000::/2", Reserved, "outside global unicast", "RFC 4291"),
	entry("8000::/1", Reserved, "outside global unicast", "RFC 4291"),
	entry("fc00::/7", Private, "unique local", "RFC 4193"),
	entry("fd00:42::42/128", Metadata, "Scaleway metadata", "Scaleway"),
	entry("fd00:c1::a9fe:a9fe/128", Metadata, "Oracle Cloud metadata", "Oracle Cloud"),
	entry("fd00:100::100:200/128", Metadata, "Alibaba Cloud metadata", "Alibaba Cloud"),
	entry("fd00:ec2::/32", Metadata, "Amazon EC2 metadata and services", "Amazon Web Services"),
	entry("fd00:a9fe:a9fe::1/128", Metadata, "Linode metadata", "Akamai"),
	entry("fd20:ce::254/128", Metadata, "Google Cloud metadata", "Google Cloud"),
	entry("fe80::/10", Reserved, "link-local", "RFC 4291"),
	entry("ff00::/8", Reserved, "multicast", "RFC 4291"),
}

var baselineTable = func() *cidr.Table[*Range] {
	table := new(cidr.Table[*Range])
	for i := range baseline {
		table.Insert(baseline[i].Prefix, &baseline[i])
	}
	return table
}()

// Baseline returns the ranges that are always withheld, with the Public holes in them.
func Baseline() []Range { return slices.Clone(baseline) }

// withheldRange returns the baseline range that withholds addr, or nil if it is public.
func withheldRange(addr netip.Addr) *Range {
	if r, ok := baselineTable.Lookup(addr); ok && r.Kind != Public {
		return r
	}
	return nil
}

// enclosing returns the narrowest baseline range that holds all of prefix, or nil.
func enclosing(prefix netip.Prefix) *Range {
	_, r, _ := baselineTable.LookupPrefix(prefix)
	return r
}

// IsMetadata reports whether addr is, or embeds, a cloud metadata address.
func IsMetadata(addr netip.Addr) bool {
	forms := unwrap(addr, nil)
	return slices.ContainsFunc(forms.all(), func(form netip.Addr) bool {
		r := withheldRange(form)
		return r != nil && r.Kind == Metadata
	})
}
