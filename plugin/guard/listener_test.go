package guard

import (
	"net/netip"
	"testing"
)

func TestWhichUpstreamsAreTheGuardItself(t *testing.T) {
	for _, c := range []struct {
		listens, upstream string
		want              bool
	}{
		{"127.0.0.1:53", "127.0.0.1:53", true}, {"127.0.0.1:53", "[::ffff:127.0.0.1]:53", true}, {"127.0.0.1:53", "0.0.0.0:53", true},
		{"[::]:53", "127.0.0.11:53", true}, {"[::]:53", "[::1]:53", true},
		{"127.0.0.1:53", "127.0.0.11:53", false}, {"[::]:1053", "127.0.0.1:53", false}, {"[::]:53", "198.51.100.77:53", false},
	} {
		if l := (Listener{Addr: netip.MustParseAddrPort(c.listens)}); l.receives(netip.MustParseAddrPort(c.upstream)) != c.want {
			t.Errorf("%+v", c)
		}
	}
}
