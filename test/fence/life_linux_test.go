package fence

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// neverOpen keeps trying an address that no rule allows, until the returned function is called.
func neverOpen(t *testing.T) (stop func()) {
	var done atomic.Bool
	var prober sync.WaitGroup
	prober.Go(func() {
		for !done.Load() {
			if err := try("udp", "93.6.6.6:4443"); !rejected(err) {
				t.Errorf("the pod was open for a moment: %v", err)
				return
			}
		}
	})
	return func() {
		done.Store(true)
		prober.Wait()
	}
}

func TestReloadTakesGrantsBack(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records+"\nshared.test. 60 A 93.0.0.1")
	kept := []string{"tcp 93.0.0.1:4443", "tcp 93.0.0.2:22"}
	taken := []string{"tcp 93.0.0.3:4443", "tcp [2606:2800::1]:4443", "tcp 93.0.0.2:4443", "tcp 93.0.0.4:4443"}
	wantOpen(t, append(taken, "udp 93.6.6.6:4443")...)
	g := startGuard(t, fenced("allow api.test shared.test git.test:* other.test www.test"))
	defer neverOpen(t)()
	resolve(t, "shared.test", "api.test", "git.test", "other.test", "www.test")
	wantOpen(t, append(kept, taken...)...)
	older := mustDial(t, "tcp", "93.0.0.3:4443")

	// Neither a typo nor a port that cannot be bound changes the fence.
	taker, err := net.Listen("tcp", "127.0.0.1:2053")
	if err != nil {
		t.Fatal(err)
	}
	defer taker.Close()
	for _, bad := range []string{fenced("alow api.test"), strings.Replace(fenced("unlisted deny"), "1053", "2053", 1), strings.Replace(corefile(), "1053", "2053", 1)} {
		if g.Reload(t, bad) {
			t.Fatalf("the guard took\n%s", bad)
		}
		resolve(t, "other.test")
		wantOpen(t, append(kept, taken...)...)
	}

	g.mustReload(t, fenced("allow shared.test git.test:22 www.test", "deny cdn.test"))
	awaitClosed(t, "93.0.0.3:4443")
	wantClosed(t, taken...)
	wantOpen(t, kept...)
	if err := roundTrip(older); err != nil {
		t.Errorf("an established connection: %v", err)
	}
	if repairs := metric(t, "repairs_total"); repairs > 0 {
		t.Errorf("the table was built again %d times", repairs)
	}
}

func TestListEditTakesGrantsBack(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	g := newGuard(t)
	rig.WriteFile(t, g.Dir, "allowed", "api.test\nother.test\n")
	g.start(t, fenced("allow_file allowed"))
	resolve(t, "api.test", "other.test")
	wantOpen(t, "tcp 93.0.0.1:4443", "tcp 93.0.0.3:4443")

	rig.WriteFile(t, g.Dir, "allowed", "api.test\n")
	awaitClosed(t, "93.0.0.3:4443")
	wantOpen(t, "tcp 93.0.0.1:4443")
}

func TestAnAddressInADenyListClosesALiteral(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	g := newGuard(t)
	rig.WriteFile(t, g.Dir, "denied", "evil.test\n")
	g.start(t, fenced("allow_literal 93.0.0.0/8", "deny_file denied"))
	wantOpen(t, "tcp 93.6.6.6:4443")
	rig.WriteFile(t, g.Dir, "denied", "evil.test\n93.6.6.6\n")
	awaitClosed(t, "93.6.6.6:4443")
	wantOpen(t, "tcp 93.6.6.7:4443")
}

func TestDeadGuardMeansClosedPod(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	wantOpen(t, "udp 93.6.6.6:4443", "tcp 93.0.0.2:4443", "udp 93.8.8.8:53")
	config := fenced("allow api.test git.test other.test www.test")
	g := startGuard(t, config)
	defer neverOpen(t)()
	resolve(t, "api.test", "other.test", "www.test")

	for _, end := range []func(){func() { g.Kill() }, func() { g.Stop(t) }} {
		end()
		wantClosed(t, "tcp 93.0.0.2:4443", "udp 93.8.8.8:53", "tcp 93.8.8.8:53", "udp [2606:2800::53]:53")
		wantOpen(t, "tcp 93.0.0.1:4443")
		g.start(t, config)
		wantOpen(t, "tcp 93.0.0.1:4443", "tcp [2606:2800::1]:4443", "tcp 93.0.0.3:4443", "tcp 93.0.0.4:4443")
	}

	g.Kill()
	g.start(t, fenced("allow api.test git.test www.test", "deny cdn.test", "deny_cidr 2606:2800::/32", "action strip"))
	wantOpen(t, "tcp 93.0.0.1:4443")
	wantClosed(t, "tcp 93.0.0.3:4443", "tcp 93.0.0.4:4443", "tcp [2606:2800::1]:4443")
}

func TestTheTableIsPutBack(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	wantOpen(t, "tcp 93.6.6.6:4443")
	g := startGuard(t, fenced("allow api.test other.test"))
	resolve(t, "api.test")
	nft(t, "add table inet theirs; add table ip dnsguard; add chain inet theirs dnsguard")
	for i, edit := range []string{
		"delete table inet dnsguard",
		"flush table inet dnsguard",
		"flush set inet dnsguard grants4",
		"insert rule inet dnsguard output accept",
		"add element inet dnsguard grants4 { 93.6.6.6 . 4443 . 4443 }",
		"add element inet dnsguard literals4 { 93.6.6.6 . 4443 }",
		"add table inet dnsguard { flags dormant; }",
		"flush ruleset",
	} {
		before := metric(t, "repairs_total")
		if i == 0 && before > 0 {
			t.Error("a change to another table caused a repair")
		}
		nft(t, edit)
		rig.Eventually(t, "the repair after "+edit, func() bool { return metric(t, "repairs_total") > before })
		awaitClosed(t, "93.6.6.6:4443") // That count may be of a second repair for the edit before.
		rig.Eventually(t, "the grant after "+edit, func() bool { return try("tcp", "93.0.0.1:4443") == nil })
	}
	resolve(t, "other.test")
	wantOpen(t, "tcp 93.0.0.3:4443")
	g.Await(t, "another program changed or removed the table")
}

func TestTurningItOnAndOff(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	remove := func() rig.Result { return rig.Run(t, "", rig.Binary(t, "dnsguard"), "fence", "remove") }
	g := startGuard(t, corefile("allow api.test"))
	for range 2 {
		wantOpen(t, "tcp 93.6.6.6:4443")
		g.mustReload(t, fenced("allow api.test"))
		awaitClosed(t, "93.6.6.6:4443")
		resolve(t, "api.test")
		wantOpen(t, "tcp 93.0.0.1:4443")
		if r := remove(); r.Code != 1 || !strings.Contains(r.Stderr, "running guard") || metric(t, "up") != 1 {
			t.Errorf("remove, beside a running guard: %+v", r)
		}

		g.mustReload(t, corefile("allow api.test"))
		rig.Eventually(t, "the table to go", func() bool { return nft(t, "list ruleset") == "" })
		if status(t).Fenced || metric(t, "up") != 0 {
			t.Error("the guard says that a fence is active")
		}
	}

	g.mustReload(t, fenced())
	awaitClosed(t, "93.6.6.6:4443")
	g.Stop(t)
	if out := strings.TrimSpace(g.Output()); !strings.HasSuffix(out, `run "dnsguard fence remove"`) {
		t.Errorf("the guard's last line does not say that the fence stays:\n%s", out)
	}
	for _, want := range []string{"removed", "no fence"} {
		if r := remove(); r.Code != 0 || !strings.Contains(r.Stdout, want) {
			t.Errorf("got %+v, want %q", r, want)
		}
		wantOpen(t, "tcp 93.6.6.6:4443")
	}
}

func TestStartWithoutTheRight(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	g := newGuard(t)
	refused := func(wrapper []string, config, want string) {
		t.Helper()
		args := append(wrapper, rig.Binary(t, "dnsguard"), "-conf", rig.WriteFile(t, g.Dir, "refused", config))
		if r := rig.Run(t, "", args[0], args[1:]...); r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Errorf("got %+v, want a failure that says %q", r, want)
		}
	}
	refused(asUser(guardUID), fenced(), "NET_ADMIN")

	g.Start(t, corefile(), asUser(guardUID)...)
	if g.Reload(t, fenced()) || status(t).Fenced {
		t.Error("a reload put up a fence without NET_ADMIN")
	}
	wantOpen(t, "tcp 93.6.6.6:4443")
	g.Kill()

	refused([]string{"setpriv", "--bounding-set=-setgid", "--inh-caps=-setgid"}, fenced(), "cannot take the group")
	wantOpen(t, "tcp 93.6.6.6:4443")

	g.start(t, fenced())
	refused(asUser(guardUID, "net_admin"), strings.NewReplacer("1053", "2053", "9153", "9154").Replace(fenced()), "running guard")
	wantClosed(t, "tcp 93.6.6.6:4443")
}

func TestPastTheBoundTheReplyIsOverloaded(t *testing.T) {
	if !inPod(t) {
		return
	}
	const perHost = 500
	w := newWorld(t, "")
	w.SetScript(numberedHosts(perHost))
	// A range of ports is charged for the many elements that it may take, so this one fills the table soon.
	config := fenced("allow *.test:4096-8191 *.web.test", "ports 80,443", "audit stdout denials")
	g := startGuard(t, config)
	query := func(n int, zone string) *dns.Msg {
		return ask(t, "tcp", guardAddr, rig.Query(fmt.Sprintf("%d.%s", n, zone), dns.TypeA))
	}
	fit := 0
	for ; len(query(fit, "test").Answer) == perHost; fit++ {
		if fit > 1000 {
			t.Fatal("the grants have no bound")
		}
	}
	if reply := query(fit, "test"); reply.Rcode != dns.RcodeServerFailure || !strings.Contains(reply.String(), "overloaded") {
		t.Errorf("past the bound: %s with %d addresses", dns.RcodeToString[reply.Rcode], len(reply.Answer))
	}
	if len(query(0, "test").Answer) != perHost || metric(t, "grants") != fit*perHost || metric(t, "refused_total") != 2 {
		t.Error("the full fence lost a grant, or miscounts")
	}
	if len(query(5000, "web.test").Answer) != perHost {
		t.Error("a host that needs no grant was refused")
	}
	wantOpen(t, "tcp "+nthAddr(fit*perHost-1).String()+":4443")
	wantClosed(t, "tcp "+nthAddr(fit*perHost).String()+":4443")
	g.Await(t, "the table of grants is full")

	g.Kill()
	g.start(t, config)
	if kept := metric(t, "grants"); kept == 0 || kept > 50_000 {
		t.Errorf("a restart kept %d grants of a full fence", kept)
	}
}
