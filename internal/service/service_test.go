package service_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/upstream"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

type testLog struct{ *testing.T }

func (l testLog) Infof(format string, args ...any)    { l.Logf(format, args...) }
func (l testLog) Warningf(format string, args ...any) { l.Logf(format, args...) }

var loopback = netip.MustParseAddr("127.0.0.1")

// embedded is a service as a program without CoreDNS runs it.
type embedded struct {
	*service.Service
	t        *testing.T
	upstream *rig.Upstream
	dir      string
}

func embed(t *testing.T) *embedded {
	const records = "*.public.test. 60 A 93.184.216.34\nprivate.test. 60 A 10.0.0.5"
	e := &embedded{service.New(testLog{t}), t, rig.NewUpstream(t, records), t.TempDir()}
	t.Cleanup(e.Close)
	return e
}

func (e *embedded) block(lines ...string) service.Block {
	e.t.Helper()
	conf := config.Default()
	conf.Root, conf.Audit.Path = e.dir, filepath.Join(e.dir, "audit")
	for i, text := range lines {
		line, err := config.ParseLine(text, verdict.Origin{File: "flags", Line: i + 1})
		if err == nil {
			err = conf.Add(line)
		}
		if err != nil {
			e.t.Fatal(err)
		}
	}
	return service.Block{Config: conf, Upstream: upstream.Servers{e.upstream.Addr}.Exchange}
}

func (e *embedded) apply(blocks ...service.Block) {
	e.t.Helper()
	if err := e.Apply(blocks...); err != nil {
		e.t.Fatal(err)
	}
}

// want judges a target, and compares the reason or the addresses.
func (e *embedded) want(target, want string) {
	e.t.Helper()
	parsed, err := verdict.ParseTarget(target)
	if err != nil {
		e.t.Fatal(err)
	}
	v := e.Judge(loopback, parsed)
	got := fmt.Sprint(v.Addrs)
	if v.Denied() {
		got = string(v.Reason)
	}
	if got != want {
		e.t.Errorf("%s: got %s, want %s", target, got, want)
	}
}

func TestLinksNoCoreDNS(t *testing.T) {
	if deps := rig.Must(t, "go", "list", "-test", "-deps", "."); strings.Contains(deps, "github.com/coredns/") || !strings.Contains(deps, "internal/engine") {
		t.Errorf("it links:\n%s", deps)
	}
}

func TestAnswersJudgesAndPublishes(t *testing.T) {
	e := embed(t)
	e.want("a.public.test:443", "domain_not_allowed") // before any config
	var mu sync.Mutex
	var heard []string
	cancel := e.Subscribe(func(d verdict.Decision, _ time.Time) {
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, fmt.Sprintf("%s %s:%d %s", d.Outcome, d.Host, d.Port, d.Agent))
	})
	e.apply(e.block("allow a.public.test private.test", "agent_id coder"))

	e.want("a.public.test:443", "[93.184.216.34]")
	e.want("a.public.test:22", "port_not_allowed")
	e.want("private.test:443", "private_ip_range")
	e.want("169.254.169.254:80", "ip_literal_blocked")
	listener, err := fastpath.Listen(rig.FreeAddr(t), false)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close(time.Second)
	listener.Use(e.Guards()[0].Handler())
	for name, rcode := range map[string]int{"a.public.test": dns.RcodeSuccess, "b.public.test": dns.RcodeNameError} {
		if reply := rig.Exchange(t, "udp", listener.Addr().String(), rig.Query(name, dns.TypeA)); reply.Rcode != rcode {
			t.Errorf("%s: got %v", name, reply)
		}
	}
	cancel()
	e.want("a.public.test:80", "[93.184.216.34]")

	mu.Lock()
	defer mu.Unlock()
	if len(heard) != 6 || heard[0] != "allow a.public.test:443 coder" || heard[3] != "deny 169.254.169.254:80 coder" {
		t.Errorf("heard %q", heard)
	}
}

func TestApplyKeepsTheCacheAndTheAuditChain(t *testing.T) {
	e := embed(t)
	rig.WriteFile(t, e.dir, "key", strings.Repeat("k", 32))
	e.apply(e.block("audit_key key"))
	e.want("a.public.test", "[93.184.216.34]")
	asked := len(e.upstream.Queries())
	e.apply(e.block("audit_key key", "deny a.public.test"))
	e.want("a.public.test", "domain_denied")
	e.apply(e.block("audit_key key", "allow a.public.test:22"))
	e.want("a.public.test:22", "[93.184.216.34]")
	if now := len(e.upstream.Queries()); now != asked {
		t.Errorf("upstream was asked %d more times", now-asked)
	}
	e.Close()
	log, _ := os.ReadFile(filepath.Join(e.dir, "audit"))
	if strings.Count(string(log), `"event":"start"`) != 1 || strings.Count(string(log), "a.public.test\"") != 3 {
		t.Errorf("want one chain with three decisions:\n%s", log)
	}
	e.want("a.public.test:22", "domain_not_allowed") // after Close
}

func TestApplyThatFailsChangesNothing(t *testing.T) {
	e := embed(t)
	e.apply(e.block("deny a.public.test"))
	for _, bad := range []string{"deny_file missing", "audit /", "audit missing/audit"} {
		if err := e.Apply(e.block(bad)); err == nil || !strings.HasPrefix(err.Error(), "flags:1: ") {
			t.Errorf("%s: got %v", bad, err)
		}
		e.want("a.public.test", "domain_denied")
	}
}

func TestCommitKeepsAListEditThatBoundAfterPrepare(t *testing.T) {
	e := embed(t)
	rig.WriteFile(t, e.dir, "deny", "other.test\n")
	e.apply(e.block("deny_file deny"))
	plan, err := e.Prepare(e.block("deny_file deny"))
	if err != nil {
		t.Fatal(err)
	}
	rig.WriteFile(t, e.dir, "deny", "other.test\na.public.test\n")
	rig.Eventually(t, "the edit", func() bool { return e.Judge(loopback, verdict.Target{Host: "a.public.test"}).Denied() })
	if err := e.Commit(plan); err != nil {
		t.Fatal(err)
	}
	e.want("a.public.test", "domain_denied")
}

func TestGuardWhoseRoutesAreSplitAnswersNothingMore(t *testing.T) {
	e := embed(t)
	routed := func(b service.Block, zones ...string) service.Block {
		for _, zone := range zones {
			b.Routes = append(b.Routes, service.Route{Zone: zone, Transport: service.PlainDNS})
		}
		return b
	}
	e.apply(routed(e.block(), ".", "public.test."))
	old := e.Guards()[0]
	e.apply(routed(e.block(), "."), routed(e.block("unlisted deny"), "public.test."))
	packet, _ := rig.Query("a.public.test", dns.TypeA).Pack()
	if step := old.AnswerPacket(&fastpath.Packet{Query: packet, Client: loopback, MayWait: true}); step != fastpath.Drop {
		t.Errorf("the old rules answered: step %d", step)
	}
	e.want("a.public.test", "domain_not_allowed")
	e.want("private.test", "private_ip_range")
}
