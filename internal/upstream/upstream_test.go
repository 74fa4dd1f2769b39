package upstream

import (
	"context"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestFailsOver(t *testing.T) {
	good, silent, failing := rig.NewUpstream(t, "a.test. 60 A 93.184.216.34"), rig.NewUpstream(t, ""), rig.NewUpstream(t, "")
	silent.SetScript(func(_, _ *dns.Msg, _ bool) *dns.Msg { return nil })
	failing.SetScript(func(query, reply *dns.Msg, _ bool) *dns.Msg { return reply.SetRcode(query, dns.RcodeRefused) })
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	for _, overTCP := range []bool{false, true} {
		q := cache.Query{Name: "a.test.", Type: dns.TypeA, OverTCP: overTCP}
		reply, err := Servers{rig.FreeAddr(t), failing.Addr, silent.Addr, good.Addr}.Exchange(ctx, q)
		if err != nil || len(reply.Answer) != 1 {
			t.Errorf("got %v, %v", reply, err)
		}
		reply, err = Servers{failing.Addr}.Exchange(ctx, q)
		if err != nil || reply.Rcode != dns.RcodeRefused {
			t.Errorf("with no usable reply: %v, %v", reply, err)
		}
	}
}

func TestFromFile(t *testing.T) {
	for text, want := range map[string]Servers{
		"# a comment\r\nnameserver\t192.0.2.1\r\nnameserver name.test\r\nnameserver fe80::1%eth0\r\n": {"192.0.2.1:53", "[fe80::1%eth0]:53"},
		"": {"127.0.0.1:53"},
	} {
		if got, err := FromFile(rig.WriteFile(t, t.TempDir(), "resolv.conf", text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
