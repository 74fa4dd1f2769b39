package fence

import (
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestARootGuardFencesARootAgent(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	w.serveSites(t)
	newGuard(t).Start(t, fenced("allow api.test"))
	if got, want := status(t), (verdict.Status{Fenced: true, ExemptGID: fence.RootGroup}); got != want {
		t.Errorf("the status is %+v, want %+v", got, want)
	}
	if _, err := dialAs(0, nil, "tcp", "93.6.6.6:22"); !rejected(err) {
		t.Errorf("root's connection gave %v", err)
	}
	for name, want := range map[string]int{"api.test": dns.RcodeSuccess, "evil.test": dns.RcodeNameError} {
		if reply := rig.Exchange(t, "udp", resolver+":53", rig.Query(name, dns.TypeA)); reply.Rcode != want {
			t.Errorf("root asked for %s:\n%v", name, reply)
		}
	}
	for site, want := range map[string]string{"api.test": "api.test at", "evil.test": "dnsguard blocked"} {
		conn, err := dialAs(0, nil, "tcp", "93.0.0.1:80")
		if err != nil {
			t.Fatal(err)
		}
		if got := request(conn, site); !strings.HasPrefix(got, want) {
			t.Errorf("root visited %s: %q", site, got)
		}
	}
	if w.asked("evil.test") {
		t.Error("a query went past the guard")
	}
}

func TestExplainBehindTheFence(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	g := startGuard(t, fenced("allow api.test"))
	explain := []string{rig.Binary(t, "dnsguard"), "explain", "-conf", rig.WriteFile(t, g.Dir, "draft", fenced("allow git.test")), "git.test"}
	if r := runAsAgent(t, explain...); r.Code != 2 || r.Stdout != "" || !strings.Contains(r.Stderr, "run it as user 10053") {
		t.Errorf("as the agent: %+v", r)
	}
	asGuard := append(asUser(guardUID), explain...)
	if r := rig.Run(t, "", asGuard[0], asGuard[1:]...); r.Code != 0 || !strings.Contains(r.Stdout, "93.0.0.2") {
		t.Errorf("as the guard's user: %+v", r)
	}
	g.Stop(t)
	if strings.Contains(g.Output(), "git.test") {
		t.Errorf("explain left an audit line:\n%s", g.Output())
	}
}
