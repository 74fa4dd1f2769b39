package guard

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	_ "github.com/coredns/coredns/plugin/bind"
	_ "github.com/coredns/coredns/plugin/hosts"
	_ "github.com/coredns/coredns/plugin/log"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// stranger is a plugin that the guard has never heard of, and whose name is not that of its directive.
type stranger struct{ next plugin.Handler }

func (stranger) Name() string { return "odd" }
func (s stranger) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return plugin.NextOrFailure("odd", s.next, ctx, w, r)
}

// stalls has a start say that it has come to the stall directive, and then wait to be let go on.
var stalls = make(chan struct{})

func init() {
	plugin.Register("stranger", func(c *caddy.Controller) error {
		dnsserver.GetConfig(c).AddPlugin(func(next plugin.Handler) plugin.Handler { return stranger{next} })
		return nil
	})
	plugin.Register("stall", func(c *caddy.Controller) error {
		c.OnStartup(func() error {
			stalls <- struct{}{}
			<-stalls
			return nil
		})
		return nil
	})
}

// stock runs the plugin as stock CoreDNS does, in this process.
type stock struct {
	t         *testing.T
	addr, dir string
}

func newStock(t *testing.T, order ...string) *stock {
	before := dnsserver.Directives
	dnsserver.Directives, dnsserver.Quiet = append([]string{"bind", "stall"}, order...), true
	s := &stock{t, rig.FreeAddr(t), t.TempDir()}
	rig.WriteFile(t, s.dir, "deny", "")
	t.Cleanup(func() {
		for len(caddy.Instances()) > 0 {
			i := caddy.Instances()[0]
			i.ShutdownCallbacks()
			_ = i.Stop()
		}
		dnsserver.Directives = before
	})
	return s
}

func (s *stock) corefile(addr, plugins, rules string) caddy.Input {
	host, port, _ := net.SplitHostPort(addr)
	text := fmt.Sprintf(".:%s {\nguard {\naudit %[2]s/audit\ndeny_file %[2]s/deny\n%s\n}\nbind %s\nhosts {\n93.184.216.34 a.test b.test\nreload 0\n}\n%s\n}\n", port, s.dir, rules, host, plugins)
	return caddy.CaddyfileInput{Contents: []byte(text), Filepath: "Corefile", ServerTypeName: "dns"}
}

func (s *stock) start(rules string) *caddy.Instance {
	i := must(caddy.Start(s.corefile(s.addr, "", rules)))
	s.resolves("b.test") // CoreDNS cannot stop a server that has not begun to read.
	rig.Exchange(s.t, "tcp", s.addr, rig.Query("b.test", dns.TypeA))
	return i
}

func (s *stock) resolves(name string) bool {
	return len(rig.Exchange(s.t, "udp", s.addr, rig.Query(name, dns.TypeA)).Answer) == 1
}

func (s *stock) wantListEditToBind() {
	if !s.resolves("b.test") {
		s.t.Fatal("b.test is denied before the edit")
	}
	rig.WriteFile(s.t, s.dir, "deny", "b.test\n")
	rig.Eventually(s.t, "the edit to bind", func() bool { return !s.resolves("b.test") })
}

func TestOnlyKnownPluginsMayStandAhead(t *testing.T) {
	for _, c := range []struct{ order, want string }{
		{"log guard hosts stranger", ""},
		{"log hosts guard stranger", "Corefile:2: this build runs hosts ahead of the guard"},
		{"log stranger guard hosts", "Corefile:2: this build runs odd ahead of the guard"},
	} {
		t.Run(c.order, func(t *testing.T) {
			s := newStock(t, strings.Fields(c.order)...)
			_, err := caddy.Start(s.corefile(s.addr, "log\nstranger", ""))
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestReloadThatCannotBindLeavesTheOldPolicy(t *testing.T) {
	s := newStock(t, "guard", "hosts")
	first := s.start("deny a.test")
	if _, err := first.Restart(s.corefile("192.0.2.1:53", "", "")); err == nil {
		t.Fatal("it bound an address of another machine")
	}
	if s.resolves("a.test") {
		t.Error("the policy of the failed reload is in force")
	}
	s.wantListEditToBind()
}

func TestOverlappingReloadsLeaveTheNewerOneInForce(t *testing.T) {
	// The slower reload fails if it needs the old sockets, and else goes on serving beside the newer one.
	for _, otherPort := range []bool{false, true} {
		t.Run(fmt.Sprint(otherPort), func(t *testing.T) {
			s := newStock(t, "guard", "hosts")
			first, slowAddr, slowEnded := s.start(""), s.addr, make(chan error)
			first.OnShutdown = first.OnShutdown[:1] // The hosts plugin cannot be shut down twice.
			if otherPort {
				slowAddr = rig.FreeAddr(t)
			}
			go func() {
				_, err := first.Restart(s.corefile(slowAddr, "stall", ""))
				slowEnded <- err
			}()
			<-stalls
			must(first.Restart(s.corefile(s.addr, "", "deny a.test")))
			stalls <- struct{}{}
			if err := <-slowEnded; (err == nil) != otherPort {
				t.Fatalf("the slower reload: %v", err)
			}
			if s.resolves("a.test") {
				t.Error("the older Corefile is in force")
			}
			s.wantListEditToBind()
		})
	}
}

func TestExitWritesTheFoldedAuditLines(t *testing.T) {
	s := newStock(t, "guard", "hosts")
	i := s.start("deny a.test")
	for range 5 {
		s.resolves("a.test")
	}
	i.ShutdownCallbacks()
	i.OnShutdown = nil
	if log := string(must(os.ReadFile(filepath.Join(s.dir, "audit")))); !strings.Contains(log, `"count":4`) {
		t.Errorf("the four repeats are missing:\n%s", log)
	}
}
