package test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func signal(t *testing.T, g *rig.Guard, sig syscall.Signal) {
	t.Helper()
	if err := g.Cmd.Process.Signal(sig); err != nil {
		t.Fatal(err)
	}
}

// replaceCorefile never lets the guard see half a file.
func replaceCorefile(t *testing.T, g *rig.Guard, text string) {
	t.Helper()
	replaceList(t, g.Dir, "Corefile", text)
}

func auditedCount(t *testing.T, output string) (n int) {
	t.Helper()
	for _, line := range auditLines(t, output) {
		n += line.Count
	}
	return n
}

func TestListEditBindsAfterBothKindsOfReloadCameTogether(t *testing.T) {
	t.Parallel()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
	replaceList(t, g.Dir, "deny", "none.test\n")
	corefile := func(i int) string {
		return g.Block(fmt.Sprintf("reload 2s 0s\nguard {\ndeny_file deny\ndeny edit%d.test\n}", i))
	}
	g.Start(t, corefile(0))
	// A list that was written just now makes a reload wait for half a second, and the tick falls in that.
	time.Sleep(1700 * time.Millisecond)
	rig.WriteFile(t, g.Dir, "deny", "other.test\n")
	replaceCorefile(t, g, corefile(1))
	signal(t, g, syscall.SIGUSR1)
	g.Await(t, "Reloading complete")

	replaceList(t, g.Dir, "deny", "other.test\nevil.any.test\n")
	g.Await(t, "Loaded deny: 2 rules")
	for range 50 {
		if reason := reasonOf(g.Ask(t, "evil.any.test", dns.TypeA)); reason != "domain_denied" {
			t.Fatalf("the edit was logged as loaded, and the name got %q", reason)
		}
	}
}

func TestDenialsDuringLameduckAreAudited(t *testing.T) {
	t.Parallel()
	plugins := "reload 2s 0s\nhealth " + rig.FreeAddr(t) + " {\nlameduck 6s\n}\nguard {\ndeny any.test\n"
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), plugins+"}")
	signal(t, g, syscall.SIGTERM)
	g.Await(t, "lameduck")
	replaceCorefile(t, g, g.Block(plugins+"deny other.test\n}"))
	time.Sleep(2200 * time.Millisecond) // past the reload plugin's tick
	for range 100 {
		if reason := reasonOf(g.Ask(t, "a.any.test", dns.TypeA)); reason != "domain_denied" {
			t.Fatalf("got %q", reason)
		}
	}
	if code, audited := g.Stop(t), auditedCount(t, g.Output()); code != 0 || audited != 100 {
		t.Errorf("exit %d, with %d of 100 denials audited", code, audited)
	}
}

func TestSIGTERMAfterSignalsDuringASlowReload(t *testing.T) {
	t.Parallel()
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	rig.WriteFile(t, g.Dir, "deny", "a.test\n")
	replaceCorefile(t, g, g.Block("guard {\ndeny_file deny\n}"))
	signal(t, g, syscall.SIGUSR1)
	g.Await(t, "Reloading")
	for range 5 {
		signal(t, g, syscall.SIGUSR1)
		time.Sleep(10 * time.Millisecond)
	}
	if code := g.Stop(t); code != 0 {
		t.Errorf("exit %d", code)
	}
}

func TestReloadKeepsThePinnedAddress(t *testing.T) {
	t.Parallel()
	upstream, other := rig.NewUpstream(t, "flip.test. 0 A 93.184.216.34"), rig.NewUpstream(t, "flip.test. 0 A 93.184.216.36")
	g := rig.StartGuard(t, upstream, "guard {\nmin_ttl 10m\n}")
	g.Ask(t, "flip.test", dns.TypeA)
	upstream.SetRecords(t, "flip.test. 0 A 93.184.216.35")
	for _, change := range []func() string{
		func() string { return g.Block("guard {\nmin_ttl 10m\nprofile p {\nallow flip.test\n}\n}") },
		func() string {
			return "example.:" + strings.Split(g.Addr, ":")[1] + " " + g.Block("log\nguard {\nmin_ttl 10m\n}")
		},
		func() string { g.Upstream = other.Addr; return g.Block("guard {\nmin_ttl 10m\n}") },
	} {
		if !g.Reload(t, change()) {
			t.Fatal("the reload failed")
		}
		if reply := g.Ask(t, "flip.test", dns.TypeA); len(reply.Answer) != 1 || reply.Answer[0].(*dns.A).A.String() != "93.184.216.34" {
			t.Fatalf("got %v", reply)
		}
	}
}

func TestReloadThatFailsLateLeaksNothing(t *testing.T) {
	t.Parallel()
	health, ready, metrics := rig.FreeAddr(t), rig.FreeAddr(t), rig.FreeAddr(t)
	plugins := fmt.Sprintf("health %s\nready %s\nprometheus %s\nerrors\nhosts {\nfallthrough\n}\n", health, ready, metrics)
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), plugins+"guard")
	rig.WriteFile(t, g.Dir, "zone", "example. 60 SOA a. b. 1 1 1 1 1\n")
	before := scrape(t, metrics)
	for range 10 {
		for _, bad := range []string{
			g.Block(plugins + "file zone example.\nguard {\naudit /\n}"),         // after all plugins have started
			g.Block(plugins + "pprof 192.0.2.1:6060\nfile zone example.\nguard"), // while they start
			g.Block(plugins+"guard") + ".:" + strings.Split(rig.FreeAddr(t), ":")[1] + " {\nbind 127.0.0.1 192.0.2.1\nguard\n}\n",
		} {
			if g.Reload(t, bad) {
				t.Fatalf("it took %s", bad)
			}
		}
	}
	rig.Eventually(t, "goroutines and descriptors to return to their start", func() bool {
		after := scrape(t, metrics)
		return metric(after, "go_goroutines") <= metric(before, "go_goroutines")+2 && metric(after, "process_open_fds") <= metric(before, "process_open_fds")+2
	})
	for _, url := range []string{health + "/health", ready + "/ready"} {
		response, err := http.Get("http://" + url)
		if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
			t.Errorf("%s: %v, %v", url, response, err)
		}
	}
}

func TestReloadMovesToAnotherAddressAndFreesTheOld(t *testing.T) {
	t.Parallel()
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	old := g.Addr
	g.Addr = rig.FreeAddr(t)
	if !g.Reload(t, g.Block("guard")) || len(g.Ask(t, "a.any.test", dns.TypeA).Answer) != 1 {
		t.Fatal("the new address is not served")
	}
	conn, err := net.ListenPacket("udp", old)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	g.Addr = old
	if g.Reload(t, g.Block("guard")) || !strings.Contains(g.Output(), old+" is already in use") {
		t.Error("it took a port that another process has")
	}
}

func TestPidFileLastsAsLongAsTheProcess(t *testing.T) {
	t.Parallel()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, "").Addr}
	path := filepath.Join(g.Dir, "pid")
	g.Process = rig.Spawn(t, exec.Command(rig.Binary(t, "dnsguard"), "-pidfile", path, "-conf", rig.WriteFile(t, g.Dir, "Corefile", g.Block("guard"))))
	g.Await(t, rig.Ready)
	if got := readFile(t, path); got != fmt.Sprintln(g.Cmd.Process.Pid) {
		t.Errorf("got %q", got)
	}
	g.Stop(t)
	if _, err := os.Stat(path); err == nil {
		t.Error("the file is still there")
	}
}

// load asks without a pause, and holds each reply against the edits that had bound when it was asked.
type load struct {
	bound    atomic.Int64 // victim0 up to this one are denied
	exiting  atomic.Bool
	answered atomic.Int64
	cut      atomic.Int64 // queries that met the exit
	running  sync.WaitGroup
}

func (l *load) ask(t *testing.T, addr, network string, random *rand.Rand) {
	for client := (dns.Client{Net: network, Timeout: rig.Patience / 6}); ; time.Sleep(time.Millisecond) {
		bound := l.bound.Load()
		victim := max(0, bound+1-random.Int64N(3))
		name := []string{fmt.Sprintf("victim%d.any.test", victim), "good.any.test", fmt.Sprintf("n%d.any.test", random.Int())}[random.IntN(3)]
		reply, _, err := client.Exchange(rig.Query(name, dns.TypeA), addr)
		if err != nil {
			if l.cut.Add(1); !l.exiting.Load() {
				t.Errorf("%s was lost over %s: %v", name, network, err)
			}
			return
		}
		l.answered.Add(1)
		isVictim := strings.HasPrefix(name, "victim")
		if isVictim && victim <= bound && reasonOf(reply) != "domain_denied" || !isVictim && len(reply.Answer) != 1 && !l.exiting.Load() {
			t.Errorf("%s, with %d edits bound: got %s", name, bound, reply)
		}
	}
}

func TestEveryKindOfChangeAtOnceUnderLoad(t *testing.T) {
	t.Parallel()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
	random, list, metrics := rand.New(rand.NewPCG(12, 12)), "victim0.any.test\n", rig.FreeAddr(t)
	replaceList(t, g.Dir, "deny", list)
	corefile := func(rules string) string {
		ahead := []string{"", "acl", "multisocket 4", "prometheus " + metrics}[random.IntN(4)]
		profile := []string{"", "profile p {\nunlisted allow\n}"}[random.IntN(2)]
		return g.Block(fmt.Sprintf("reload 2s 0s\n%s\nguard {\ndeny_file deny\ntimeout 1m\ndeny edit%d.test\n%s\n%s\n}", ahead, random.Int(), profile, rules))
	}
	g.Start(t, corefile(""))
	var l load
	for i, network := range []string{"udp", "udp", "udp", "tcp"} {
		l.running.Go(func() { l.ask(t, g.Addr, network, rand.New(rand.NewPCG(1, uint64(i)))) })
	}
	for round := range int64(12) {
		list += fmt.Sprintf("victim%d.any.test\n", round+1)
		editAt := random.IntN(6)
		for step := range 6 {
			if step == editAt {
				replaceList(t, g.Dir, "deny", list)
			}
			replaceCorefile(t, g, corefile([]string{"", "", "unlisted alow", "audit /"}[random.IntN(4)]))
			if random.IntN(3) > 0 {
				signal(t, g, syscall.SIGUSR1)
			}
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		}
		if round%4 == 0 { // the reload plugin's turn
			edited := fmt.Sprintf("round%d.any.test", round)
			replaceCorefile(t, g, corefile("deny "+edited))
			g.Await(t, "SHA512")
			rig.Eventually(t, "the edited Corefile", func() bool {
				l.answered.Add(1)
				return reasonOf(g.Ask(t, edited, dns.TypeA)) == "domain_denied"
			})
		}
		rig.Eventually(t, "the edited list", func() bool {
			l.answered.Add(1)
			return reasonOf(g.Ask(t, fmt.Sprintf("victim%d.any.test", round+1), dns.TypeA)) == "domain_denied"
		})
		l.bound.Store(round + 1)
	}
	signal(t, g, syscall.SIGUSR1)
	l.exiting.Store(true)
	code := g.Stop(t)
	l.running.Wait()
	answered, audited := int(l.answered.Load()), auditedCount(t, g.Output())
	if code != 0 || audited < answered || audited > answered+int(l.cut.Load()) || answered < 200 {
		t.Errorf("exit %d; %d queries were answered and %d audited", code, answered, audited)
	}
}
