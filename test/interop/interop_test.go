// Package interop tests dnsguard with the programs that stand around it: stub
// resolvers, curl, Unbound, the go command and CoreDNS's own build.
package interop

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	publicV4 = "93.184.216.34"
	publicV6 = "2606:2800:220:1::1"
)

const records = `v4.example. 60 A ` + publicV4 + `
v6.example. 60 AAAA ` + publicV6 + `
mixed.example. 60 A ` + publicV4 + `
mixed.example. 60 A 10.0.0.5
mixed6.example. 60 A ` + publicV4 + `
mixed6.example. 60 AAAA fd00::1`

// screened is what a client must find for each host of records.
var screened = map[string][]string{"v4.example": {publicV4}, "v6.example": {publicV6}, "mixed.example": nil, "mixed6.example": nil}

// checkScreens checks the replies of a server whose upstream has records.
func checkScreens(t *testing.T, server string) {
	t.Helper()
	for host, want := range screened {
		wantCode := dns.RcodeSuccess
		if want == nil {
			wantCode = dns.RcodeRefused
		}
		var got []string
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			reply := rig.Exchange(t, "udp", server, rig.Query(host, qtype))
			if reply.Rcode != wantCode {
				t.Errorf("want %s, got\n%v", dns.RcodeToString[wantCode], reply)
			}
			for _, rr := range reply.Answer {
				got = append(got, dns.Field(rr, 1))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", host, got, want)
		}
	}
}

// startPod makes a guard the only resolver of the test's namespace. More lines of resolv.conf may follow.
func startPod(t *testing.T, upstream *rig.Upstream, plugins string, resolvConf ...string) *rig.Guard {
	t.Helper()
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n"+strings.Join(resolvConf, "\n")+"\n")
	rig.Overlay(t, "/etc/nsswitch.conf", "hosts: dns\n")
	g := &rig.Guard{Addr: "127.0.0.1:53", Dir: t.TempDir(), Upstream: upstream.Addr}
	g.Start(t, g.Block(plugins))
	return g
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
