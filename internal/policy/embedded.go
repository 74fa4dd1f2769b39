package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

var (
	wellKnownNAT64 = netip.MustParsePrefix("64:ff9b::/96")   // RFC 6052
	localNAT64     = netip.MustParsePrefix("64:ff9b:1::/48") // RFC 8215
	mappedIPv4     = netip.MustParsePrefix("::ffff:0:0/96")  // RFC 4291
	sixToFour      = netip.MustParsePrefix("2002::/16")      // RFC 3056
)

// forms is an address followed by the IPv4 addresses inside it.
type forms struct {
	addrs [4]netip.Addr
	n     int
	// translated says that the address is only another spelling of the IPv4
	// address inside it, so the baseline does not look at the outer form.
	translated bool
}

func (f *forms) add(b []byte) {
	f.addrs[f.n] = netip.AddrFrom4([4]byte(b))
	f.n++
}

func (f *forms) all() []netip.Addr { return f.addrs[:f.n] }

// judged returns the forms that must each pass the baseline.
func (f *forms) judged() []netip.Addr {
	if f.translated {
		return f.addrs[1:f.n]
	}
	return f.all()
}

// unwrap finds the IPv4 addresses in a mapped, NAT64, 6to4 or ISATAP address.
// The NAT64 prefixes come longest first.
func unwrap(addr netip.Addr, nat64 []netip.Prefix) (f forms) {
	f.addrs[0], f.n = addr, 1
	if addr.Is4() {
		return f
	}
	b := addr.As16()
	if addr.Is4In6() || wellKnownNAT64.Contains(addr) {
		f.add(b[12:])
		f.translated = true
		return f
	}
	for _, prefix := range nat64 {
		if prefix.Contains(addr) {
			inner := extract(b, prefix.Bits())
			f.add(inner[:])
			// With bits set beside the IPv4 address, this may be a native host.
			f.translated = embed(prefix, inner) == addr
			break
		}
	}
	if sixToFour.Contains(addr) {
		f.add(b[2:6])
	}
	if b[8]&^0x03 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe { // RFC 5214, section 6.1
		f.add(b[12:])
	}
	return f
}

// octet returns where RFC 6052 puts byte i of the IPv4 address: behind the prefix, around byte 8.
func octet(prefixBits, i int) int {
	at := prefixBits/8 + i
	if prefixBits <= 64 && at >= 8 {
		at++
	}
	return at
}

func extract(b [16]byte, prefixBits int) (inner [4]byte) {
	for i := range inner {
		inner[i] = b[octet(prefixBits, i)]
	}
	return inner
}

func embed(prefix netip.Prefix, inner [4]byte) netip.Addr {
	b := prefix.Addr().As16()
	for i := range inner {
		b[octet(prefix.Bits(), i)] = inner[i]
	}
	return netip.AddrFrom16(b)
}

// ParseNAT64 reads a NAT64 prefix, and refuses one that would hide a withheld range.
func ParseNAT64(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if err != nil || !prefix.Addr().Is6() || prefix != prefix.Masked() || !slices.Contains([]int{32, 40, 48, 56, 64, 96}, prefix.Bits()) {
		return netip.Prefix{}, fmt.Errorf("%q is not a NAT64 prefix: want an IPv6 /32, /40, /48, /56, /64 or /96, such as 64:ff9b:1::/96", s)
	}
	if prefix == wellKnownNAT64 || within(prefix, localNAT64) {
		return prefix, nil
	}
	for _, r := range baseline {
		// Documentation prefixes pass, since test networks and manuals use them.
		if r.Kind != Public && r.Kind != Private && r.Name != "documentation" && r.Prefix.Overlaps(prefix) &&
			(r.Prefix.Bits() >= prefix.Bits() || enclosing(prefix).Prefix == r.Prefix) {
			return netip.Prefix{}, fmt.Errorf("%s overlaps %s (%s): a NAT64 prefix lies in 64:ff9b:1::/48, fc00::/7 or your own public range", s, r.Prefix, r.Name)
		}
	}
	return prefix, nil
}
