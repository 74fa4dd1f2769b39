package policy

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func only(spec *Spec) *Profile { return Compile(spec, nil).Profiles[0] }

func screen(p *Profile, host verdict.Host, addr string) verdict.Reason {
	var s Screening
	p.Screen(host, netip.MustParseAddr(addr), &s)
	return s.Reason
}

// The rows of the two IANA special-purpose registries that are not marked globally reachable.
const notGlobal = `0.0.0.0/8 0.0.0.0/32 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
192.0.0.0/29 192.0.0.8/32 192.0.0.170/32 192.0.0.171/32 192.0.2.0/24 192.88.99.0/24 192.88.99.2/32 192.168.0.0/16 198.18.0.0/15
198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 255.255.255.255/32 ::1/128 ::/128 64:ff9b:1::/48 100::/64 100:0:0:1::/64 2001::/23
2001::/32 2001:2::/48 2001:10::/28 2001:db8::/32 3fff::/20 5f00::/16 fc00::/7 fe80::/10`

func TestBaselineWithholdsEveryRegistryRow(t *testing.T) {
	p := only(&Spec{})
	for _, row := range strings.Fields(notGlobal + " 224.0.0.0/4 ff00::/8 fec0::/10 ::/96 168.63.129.16/32") {
		prefix := netip.MustParsePrefix(row)
		for _, addr := range []netip.Addr{prefix.Addr(), lastOf(prefix)} {
			if got := screen(p, "a.test", addr.String()); got != verdict.PrivateIPRange {
				t.Errorf("%s of %s: got %q", addr, row, got)
			}
		}
	}
}

func TestBaselineLeavesPublicAddresses(t *testing.T) {
	p := only(&Spec{})
	for _, addr := range strings.Fields(`1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 168.63.129.17 172.15.255.255 172.32.0.0
		192.0.0.9 192.0.0.10 192.31.196.1 192.52.193.1 192.175.48.1 198.17.255.255 198.20.0.0 223.255.255.255 2000::1 2001:1::1 2001:1::3
		2001:3::1 2001:4:112::1 2001:20::1 2001:30::1 2001:200::1 2620:4f:8000::1 3ffe::1 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::1
		2606:2800::5efe:808:808`) {
		if got := screen(p, "a.test", addr); got != "" {
			t.Errorf("%s: got %q", addr, got)
		}
	}
}

func TestEmbeddedAddresses(t *testing.T) {
	// The prefixes and layouts are those of RFC 6052, section 2.4, with 10.0.2.33 and 8.0.2.33 inside.
	for prefix, layout := range map[string]string{
		"2001:db8::/32": "2001:db8:X00:221::", "2001:db8:100::/40": "2001:db8:10X:2:21::", "2001:db8:122::/48": "2001:db8:122:X00:2:2100::",
		"2001:db8:122:300::/56": "2001:db8:122:30X:0:221::", "2001:db8:122:344::/64": "2001:db8:122:344:X:2:2100:0", "2001:db8:122:344::/96": "2001:db8:122:344::X00:221",
	} {
		p := only(&Spec{NAT64: []netip.Prefix{must(ParseNAT64(prefix))}})
		if private, public := screen(p, "a.test", strings.Replace(layout, "X", "a", 1)), screen(p, "a.test", strings.Replace(layout, "X", "8", 1)); private == "" || public != "" {
			t.Errorf("%s: private got %q, public got %q", prefix, private, public)
		}
	}
	p := only(&Spec{NAT64: []netip.Prefix{must(ParseNAT64("fd12::/64"))}})
	for _, addr := range []string{
		"2606:2800::200:5efe:a00:5", "fe80::5efe:808:808", "2002:808:808::5efe:a00:5", "2002:a00:5::5efe:808:808",
		"fd12::8:808:800:1", // a native host under the NAT64 prefix
	} {
		if screen(p, "a.test", addr) != verdict.PrivateIPRange {
			t.Errorf("%s passed", addr)
		}
	}
	for _, prefix := range []string{"fe80::/64", "::/96", "ff02::/96", "fd00:ec2::/96", "fd20:ce::/32", "2001::/32", "2600::/44", "10.0.0.0/32"} {
		if _, err := ParseNAT64(prefix); err == nil {
			t.Errorf("nat64 %s was taken", prefix)
		}
	}
}

func TestNoExceptionOpensMetadata(t *testing.T) {
	var spec Spec
	spec.Top.Allow.Add(Pattern{Host: "db.test"}, []netip.Prefix{must(ParsePrivateCIDR("100.64.0.0/10")), must(ParsePrivateCIDR("fc00::/7"))}, verdict.Origin{})
	for _, cidr := range []string{"0.0.0.0/0", "::/0", "100.64.0.0/10", "fc00::/7"} {
		spec.Top.AddLiteral(must(ParseLiteralCIDR(cidr)), nil, verdict.Origin{})
	}
	p := only(&spec)
	for _, addr := range []string{"169.254.169.254", "168.63.129.16", "100.100.100.200", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254", "64:ff9b::6464:64c8", "::ffff:100.100.100.200"} {
		var r Ruling
		p.JudgeLiteral(netip.MustParseAddr(addr), 0, &r)
		if screen(p, "db.test", addr) == "" || r.Outcome != verdict.Deny || !IsMetadata(netip.MustParseAddr(addr)) {
			t.Errorf("%s is open", addr)
		}
	}
	for addr, want := range map[string]verdict.Outcome{"100.64.0.1": verdict.Allow, "fd12::1": verdict.Allow, "8.8.8.8": verdict.Allow, "10.0.0.1": verdict.Deny, "127.0.0.1": verdict.Deny, "::1": verdict.Deny} {
		var r Ruling
		if p.JudgeLiteral(netip.MustParseAddr(addr), 0, &r); r.Outcome != want {
			t.Errorf("literal %s: got %s", addr, r.Outcome)
		}
	}
}

var someRanges = strings.Fields(`0.0.0.0/0 ::/0 8.0.0.0/6 8.8.8.0/24 10.0.0.0/8 10.1.0.0/16 127.0.0.0/8 ::1 100.64.0.0/10 fc00::/7
	2000::/3 2002::/16 64:ff9b::/96 2606:2800::/32 192.168.1.7`)

// nearEdge draws an address at or beside the edge of a range, perhaps wrapped in IPv6.
func nearEdge(t *rapid.T) netip.Addr {
	prefix := must(ParseCIDR(rapid.SampledFrom(append(strings.Fields(notGlobal+" 100.100.100.200"), someRanges...)).Draw(t, "range")))
	addr := rapid.SampledFrom([]netip.Addr{prefix.Addr(), prefix.Addr().Prev(), prefix.Addr().Next(), lastOf(prefix), lastOf(prefix).Next()}).
		Filter(netip.Addr.IsValid).Draw(t, "edge")
	if addr.Is4() && rapid.Bool().Draw(t, "wrapped") {
		return embed(rapid.SampledFrom([]netip.Prefix{wellKnownNAT64, sixToFour}).Draw(t, "wrapper"), addr.As4())
	}
	return addr
}

func TestLiteralSpansAgreeWithRulings(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var spec Spec
		for _, cidr := range rapid.SliceOfN(rapid.SampledFrom(someRanges), 1, 4).Draw(t, "literals") {
			spec.Top.AddLiteral(must(ParseLiteralCIDR(cidr)), somePorts.Draw(t, "ports"), verdict.Origin{})
		}
		for _, cidr := range rapid.SliceOfN(rapid.SampledFrom(someRanges[2:]), 0, 2).Draw(t, "denied") {
			spec.Top.AddDenyCIDR(must(ParseCIDR(cidr)), verdict.Origin{})
		}
		p := only(&spec)
		spans := p.Literals()
		for range 50 {
			addr := nearEdge(t)
			var r Ruling
			var got verdict.Ports
			for _, span := range spans {
				if span.First.Compare(addr) <= 0 && addr.Compare(span.Last) <= 0 {
					got = append(got, span.Ports...)
				}
			}
			if p.JudgeLiteral(addr, 0, &r); r.Outcome == verdict.Deny {
				r.Ports = nil
			}
			if !slices.Equal(got, r.Ports) {
				t.Fatalf("%s: the spans open %v, the ruling %v", addr, got, r.Ports)
			}
		}
	})
}

func TestNothingOpensMetadataInsideAPrivateRange(t *testing.T) {
	spec := new(Spec)
	for _, cidr := range []string{"fc00::/7", "100.64.0.0/10"} {
		spec.Top.Allow.Add(must(ParsePattern("**.lan.example")), []netip.Prefix{must(ParsePrivateCIDR(cidr))}, verdict.Origin{})
		spec.Top.AddLiteral(must(ParseLiteralCIDR(cidr)), nil, verdict.Origin{})
	}
	p := only(spec)
	for _, text := range strings.Fields("fd00:42::42 fd00:c1::a9fe:a9fe fd00:a9fe:a9fe::1 fd00:100::100:200 fd00:ec2::254 fd20:ce::254 100.96.0.96 100.100.100.200") {
		addr := netip.MustParseAddr(text)
		var literal, neighbour Ruling
		p.JudgeLiteral(addr, 80, &literal)
		if screen(p, "a.lan.example", text) == "" || literal.Outcome != verdict.Deny || !IsMetadata(addr) {
			t.Errorf("%s is open", addr)
		}
		p.JudgeLiteral(addr.Next(), 80, &neighbour)
		if text != "fd00:ec2::254" && neighbour.Outcome != verdict.Allow {
			t.Errorf("%s, beside it, is closed", addr.Next())
		}
	}
}
