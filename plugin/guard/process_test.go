package guard

import (
	"fmt"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	_ "github.com/coredns/coredns/plugin/bind"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// served is a CoreDNS instance in this process, with a guard and no upstream.
type served struct {
	*caddy.Instance
	addr, audit string
}

func serveHere(t *testing.T, zones ...string) *served {
	t.Helper()
	if !slices.Contains(dnsserver.Directives, pluginName) {
		dnsserver.Directives = append(dnsserver.Directives, pluginName)
	}
	dnsserver.Quiet = true
	s := &served{addr: rig.FreeAddr(t), audit: filepath.Join(t.TempDir(), "audit")}
	s.Instance = must(caddy.Start(s.corefile("unlisted deny", zones)))
	t.Cleanup(func() {
		_ = s.Stop()
		s.ShutdownCallbacks()
	})
	return s
}

func (s *served) corefile(rule string, zones []string) caddy.Input {
	host, port, _ := net.SplitHostPort(s.addr)
	var text []byte
	for _, zone := range zones {
		text = fmt.Appendf(text, "%s:%s ", zone, port)
	}
	text = fmt.Appendf(text, "{\nbind %s\nguard {\naudit %s\n%s\n}\n}\n", host, s.audit, rule)
	return caddy.CaddyfileInput{Contents: text, Filepath: "Corefile", ServerTypeName: "dns"}
}

func (s *served) reload(rule string, zones ...string) {
	s.Instance = must(s.Restart(s.corefile(rule, zones)))
}

func wantReason(t *testing.T, reply *dns.Msg, reason string) {
	t.Helper()
	if got := reply.IsEdns0().Option[0].(*dns.EDNS0_EDE).ExtraText; got != reason {
		t.Fatalf("got %s, want %s", got, reason)
	}
}

func TestReloadBeforeTheServersHaveStarted(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that their goroutines have not run when Start returns
	for range 20 {
		s := serveHere(t, ".")
		first := process.deployments()[len(process.deployments())-1]
		s.OnRestart = append(s.OnRestart, func() error {
			for _, p := range first.ports {
				if !p.attached() {
					t.Error("the reload goes ahead while the fast path may still open")
				}
			}
			return nil
		})
		s.reload("deny a.test", ".", "example.") // A second zone ends the fast path.
		for _, network := range []string{"udp", "tcp"} {
			wantReason(t, rig.Exchange(t, network, s.addr, rig.Query("a.test", dns.TypeA)), "domain_denied")
		}
	}
}

// CoreDNS leaves a server running that was still starting when its instance stopped.
func TestServerThatOutlivesItsReloadAnswersByTheNewPolicy(t *testing.T) {
	for _, zones := range [][]string{{"."}, {".", "example."}} {
		s := serveHere(t, zones...)
		first := process.deployments()[len(process.deployments())-1]
		s.reload("unlisted allow", zones...)
		s.reload("deny a.test", zones...)
		for _, p := range first.ports {
			w, reply := new(wire), new(dns.Msg)
			p.server.ServeDNS(serverContext(p.server), w, rig.Query("a.test", dns.TypeA))
			if err := reply.Unpack(w.reply); err != nil {
				t.Fatalf("no reply: %v", err)
			}
			wantReason(t, reply, "domain_denied")
		}
	}
}

func TestSignedQueryIsNotHandedOn(t *testing.T) {
	s := serveHere(t, ".")
	first := process.deployments()[len(process.deployments())-1]
	s.reload("deny a.test", ".")
	for _, p := range first.ports {
		w, query := new(wire), rig.Query("a.test", dns.TypeA).SetTsig("key.", dns.HmacSHA256, 300, 1)
		if p.server.ServeDNS(serverContext(p.server), w, query); w.reply != nil {
			t.Error("the new server got a query whose signature only the old one saw")
		}
	}
}
