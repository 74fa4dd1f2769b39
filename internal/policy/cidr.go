package policy

import (
	"fmt"
	"net/netip"
)

// ParseCIDR reads a range, or one address as a range of its own.
func ParseCIDR(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if addr, addrErr := netip.ParseAddr(s); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil:
		return netip.Prefix{}, fmt.Errorf("%q is not an address range: write it as 10.20.0.0/16 or fd12::/48, with spaces between ranges", s)
	case prefix != prefix.Masked():
		return netip.Prefix{}, fmt.Errorf("%s has bits set beyond its length: write %s for the range or %s for the one address", s, prefix.Masked(), prefix.Addr())
	case within(prefix, mappedIPv4):
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedIPv4.Bits()), nil
	default:
		return prefix, nil
	}
}

// ParsePrivateCIDR reads a range of an allow_private rule.
func ParsePrivateCIDR(s string) (netip.Prefix, error) {
	prefix, err := ParseCIDR(s)
	if err != nil {
		return prefix, err
	}
	if r := enclosing(prefix); r != nil && r.Kind == Metadata {
		return prefix, fmt.Errorf("%s is %s, which no name may resolve to: remove it", s, r.Name)
	} else if r == nil || r.Kind != Private {
		return prefix, fmt.Errorf("%s reaches outside the private ranges: use a range inside 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10 or fc00::/7", s)
	}
	return prefix, nil
}

// ParseLiteralCIDR reads the range of an allow_literal rule.
func ParseLiteralCIDR(s string) (netip.Prefix, error) {
	prefix, err := ParseCIDR(s)
	if err != nil {
		return prefix, err
	}
	r := enclosing(prefix)
	// A range around a NAT64 prefix lies in a reserved block, yet opens the public hosts behind it.
	if r == nil || r.Kind != Metadata && r.Kind != Reserved || prefix.Overlaps(wellKnownNAT64) || prefix.Overlaps(localNAT64) {
		return prefix, nil
	}
	return prefix, fmt.Errorf("%s lies in %s (%s), which nothing opens: name a public range, or one inside a private or loopback range", s, r.Prefix, r.Name)
}

// within reports whether all of inner lies in outer.
func within(inner, outer netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
