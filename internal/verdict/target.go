package verdict

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Target is what a verdict is asked about: a host or a bare address, and perhaps a port.
type Target struct {
	Host Host       // empty if Addr is set
	Addr netip.Addr // has no zone
	Port uint16     // 0 for none
}

// ParseTarget reads "host", "host:port", "addr", "addr:port" and "[addr]:port".
// Spellings that C libraries take for an IPv4 address, such as 127.1 and
// 0x7f000001, come back as that address, never as a host.
func ParseTarget(s string) (Target, error) {
	var t Target
	name := s
	colon := strings.LastIndexByte(s, ':')
	if colon >= 0 && (strings.IndexByte(s, ':') == colon || s[colon-1] == ']') {
		port, err := ParsePort(s[colon+1:])
		if err != nil {
			return Target{}, err
		}
		name, t.Port = s[:colon], port
	}
	if strings.Contains(name, ":") {
		if name[0] == '[' && name[len(name)-1] == ']' {
			name = name[1 : len(name)-1]
		}
		addr, err := netip.ParseAddr(name)
		if err != nil || addr.Zone() != "" {
			return Target{}, fmt.Errorf("%q is %w, nor an address without a zone", s, ErrBadHost)
		}
		t.Addr = addr
		return t, nil
	}
	host, err := ParseHost(name)
	if err != nil {
		return Target{}, err
	}
	if !host.Numeric() {
		t.Host = host
		return t, nil
	}
	if t.Addr = inetAton(host); !t.Addr.IsValid() {
		return Target{}, fmt.Errorf("%q is %w: it ends in a number, yet is no address", s, ErrBadHost)
	}
	return t, nil
}

// Name returns the host or the address, without the port.
func (t Target) Name() string {
	if t.Addr.IsValid() {
		return t.Addr.String()
	}
	return string(t.Host)
}

// String returns the form that ParseTarget reads.
func (t Target) String() string {
	switch {
	case t.Port == 0:
		return t.Name()
	case t.Addr.IsValid():
		return netip.AddrPortFrom(t.Addr, t.Port).String()
	default:
		return string(t.Host) + ":" + strconv.Itoa(int(t.Port))
	}
}

// Question returns the name of the CH TXT query that asks about the target.
func (t Target) Question() string { return t.String() + "." }

// Numeric reports whether the last label is a decimal or hexadecimal number,
// which makes browsers and C libraries read the whole as an IPv4 address.
func (h Host) Numeric() bool {
	last := string(h[strings.LastIndexByte(string(h), '.')+1:])
	if hex, ok := strings.CutPrefix(last, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return last != "" && last[0] <= '9' && strings.Trim(last, "0123456789") == ""
}

// inetAton reads one to four numbers, of which the last fills the bytes that are left.
func inetAton(h Host) netip.Addr {
	parts := strings.Split(string(h), ".")
	if len(parts) > 4 {
		return netip.Addr{}
	}
	var ip uint64
	for i, part := range parts {
		bits, base := 8, 10
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		if hex, ok := strings.CutPrefix(part, "0x"); ok {
			part, base = "0"+hex, 16
		} else if part[0] == '0' {
			base = 8
		}
		n, err := strconv.ParseUint(part, base, bits)
		if err != nil {
			return netip.Addr{}
		}
		ip = ip<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(ip >> 24), byte(ip >> 16), byte(ip >> 8), byte(ip)})
}
