package fence

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestOnlyAnswersLeadOut(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	echo(t, ":3000")
	api := []string{"tcp 93.0.0.1:4443", "udp 93.0.0.1:4443", "tcp [2606:2800::1]:4443", "udp [2606:2800::1]:4443", "tcp [::ffff:93.0.0.1]:4443"}
	never := []string{
		"tcp 93.6.6.6:4443", "udp 93.6.6.6:4443", "tcp [2606:2800::666]:4443", "udp [2606:2800::666]:4443", // bare and public
		"tcp 10.0.0.5:4443", "tcp 10.244.0.1:22", "tcp [fd00::5]:4443", // bare and private
		"tcp 93.0.0.1:22", "udp 93.0.0.1:5353", "tcp [2606:2800::1]:8443", "tcp 93.0.0.2:4443", // a wrong port
		"tcp 127.0.0.1:3000", "tcp 0.0.0.0:3000", "tcp [::1]:3000", "tcp " + podAddr + ":3000", // the pod's own services
		"udp 93.8.8.8:5353", // another resolver, on a port of its own
	}
	wantOpen(t, slices.Concat(api, never)...)

	startGuard(t, fenced("allow api.test git.test:22"))
	ip(t, "neighbour flush dev eth0") // so that neighbour discovery has to pass the fence
	wantClosed(t, append(api, "tcp 93.0.0.2:22")...)
	resolve(t, "api.test")
	askChaos(t, "git.test:22")
	askChaos(t, "evil.test")
	ask(t, "udp", guardAddr, rig.Query("evil.test", dns.TypeA))
	wantOpen(t, append(api, "tcp 93.0.0.2:22")...)
	wantClosed(t, append(never, "tcp 127.0.0.1:9153")...)

	if got, want := status(t), (verdict.Status{Fenced: true, ExemptUID: guardUID}); got != want {
		t.Errorf("the status is %+v, want %+v", got, want)
	}
}

func TestLiterals(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	echo(t, ":3000")
	echo(t, ":4000")
	open := []string{"tcp 127.0.0.1:3000", "tcp 127.9.9.9:3000", "tcp 10.1.0.1:4443", "udp 10.1.255.255:4443", "tcp [2606:2800::5]:22"}
	closed := []string{"tcp 127.0.0.1:4000", "tcp 127.0.0.11:3000", "tcp 10.2.0.0:4443", "tcp 10.1.0.1:22", "tcp 10.1.7.7:4443", "tcp [2606:2801::5]:22"}
	wantOpen(t, slices.Concat(open, closed)...)

	g := startGuard(t, fenced("allow_literal 127.0.0.0/8 3000-3999", "allow_literal 10.1.0.0/16", "allow_literal 2606:2800::/32 *", "deny_cidr 10.1.7.0/24"))
	wantOpen(t, open...)
	wantClosed(t, closed...)

	g.mustReload(t, fenced("allow_literal 10.2.0.0/16"))
	awaitClosed(t, "127.0.0.1:3000")
	wantClosed(t, open...)
	wantOpen(t, "tcp 10.2.0.0:4443")
}

func TestIncomingAndOlderConnections(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	echo(t, ":3000")
	serveDNS(t, w.Upstream, "udp", ":3000")
	older := mustDial(t, "tcp", "93.6.6.6:4443")

	startGuard(t, fenced("unlisted deny"))
	if err := roundTrip(older); err != nil {
		t.Errorf("a connection from before the fence: %v", err)
	}
	wantClosed(t, "tcp 93.6.6.6:4443")
	w.do(func() {
		wantOpen(t, "tcp "+podAddr+":3000", "udp "+podAddr+":3000", "tcp [fd44::2]:3000", "udp [fd44::2]:3000")
	})
}

// The conntrack entry of the guard's query outlives its socket. A program that
// gets the same source port must not be taken for the guard, nor the guard for it.
func TestSourcePortsAreNotShared(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	asGuard := func(port int, server string) {
		conn, err := dialAs(guardUID, &net.UDPAddr{Port: port}, "udp", server)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if reply, err := exchange(conn, rig.Query("other.test", dns.TypeA)); err != nil || len(reply.Answer) != 1 {
			t.Errorf("the guard's user did not reach %s from port %d: %v %v", server, port, err, reply)
		}
	}
	asAgent := func(port int, server string) error {
		conn, err := dialAs(agentUID, &net.UDPAddr{Port: port}, "udp", server)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, err = exchange(conn, rig.Query("evil.test", dns.TypeA))
		return err
	}
	startGuard(t, fenced("allow api.test"))

	asGuard(20001, resolver+":53")
	if err := asAgent(20001, resolver+":53"); err != nil {
		t.Errorf("after the guard: %v", err)
	}
	asGuard(20002, resolver+":5353")
	if err := asAgent(20002, resolver+":5353"); !rejected(err) {
		t.Errorf("after the guard, on another port than 53: %v", err)
	}
	if err := asAgent(20003, resolver+":53"); err != nil {
		t.Errorf("before the guard: %v", err)
	}
	asGuard(20003, resolver+":53")
	if w.asked("evil.test") {
		t.Error("a query went past the guard")
	}
}

func TestPort53LeadsToTheGuard(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	servers := []string{"93.8.8.8:53", "[2606:2800::53]:53", resolver + ":53"}
	for _, server := range servers {
		if reply := ask(t, "udp", server, rig.Query("other.test", dns.TypeA)); len(reply.Answer) != 1 {
			t.Fatalf("without a fence, %s said %v", server, reply)
		}
	}
	for _, listener := range []string{".:1053 {\nbind 127.0.0.1", ".:1053 {\nbind ::1", ".:5300 {", ".:53 {", ".:53 {\nbind lo", ".:1053 {\nbind " + podAddr} {
		g := newGuard(t)
		config := strings.Replace(fenced("allow api.test"), ".:1053 {\nbind 127.0.0.1", listener, 1)
		g.Start(t, config, asUser(guardUID, "net_admin", "net_bind_service")...)
		for _, server := range append(servers, "127.0.0.1:53", "127.0.0.53:53", "127.0.0.11:53", "[::1]:53") {
			for _, network := range []string{"udp", "tcp"} {
				conn := mustDial(t, network, server)
				for name, want := range map[string]int{"api.test": dns.RcodeSuccess, "evil.test": dns.RcodeNameError} {
					if reply, err := exchange(conn, rig.Query(name, dns.TypeA)); err != nil || reply.Rcode != want {
						t.Fatalf("with %q, %s at %s over %s: %v %v", listener, name, server, network, err, reply)
					}
				}
				_ = conn.Close()
			}
		}
		g.Kill()
	}
	if w.asked("evil.test") {
		t.Error("a query went past the guard")
	}
}

// Docker turns 127.0.0.11:53 into a random port with NAT rules in the container,
// and a Service's address becomes a pod's by NAT too.
func TestBesideOtherNAT(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	serveDNS(t, w.Upstream, "udp", "127.0.0.11:41000")
	echo(t, "127.0.0.11:41001")
	nft(t, `table ip nat {
		chain output {
			type nat hook output priority -100
			ip daddr 127.0.0.11 udp dport 53 dnat to 127.0.0.11:41000
			ip daddr 127.0.0.11 tcp dport 53 dnat to 127.0.0.11:41001
			ip daddr 10.96.0.20 tcp dport 5432 dnat to 10.244.7.7:8443
		}
		chain postrouting {
			type nat hook postrouting priority 100
			ip saddr 127.0.0.11 udp sport 41000 snat to :53
		}
	}`)
	theirs := nft(t, "list table ip nat")
	behind := []string{"udp 127.0.0.11:41000", "tcp 127.0.0.11:41001", "tcp 10.244.7.7:8443"}
	wantOpen(t, append(behind, "tcp 10.96.0.20:5432")...)

	g := startGuard(t, strings.Replace(fenced("unlisted deny", "allow_private db.test:5432 10.96.0.0/12", "allow_literal 127.0.0.0/8 *"), resolver, "127.0.0.11", 1))
	wantClosed(t, "tcp 10.96.0.20:5432")
	for _, network := range []string{"udp", "tcp"} {
		if reply := ask(t, network, "127.0.0.11:53", rig.Query("evil.test", dns.TypeA)); reply.Rcode != dns.RcodeNameError {
			t.Errorf("Docker's resolver answered over %s: %v", network, reply)
		}
	}
	resolve(t, "db.test")
	wantOpen(t, "tcp 10.96.0.20:5432")
	wantClosed(t, behind...)

	g.Kill()
	rig.Must(t, rig.Binary(t, "dnsguard"), "fence", "remove")
	if now := nft(t, "list ruleset"); now != theirs {
		t.Errorf("the other table was\n%s\nand the ruleset is now\n%s", theirs, now)
	}
}

func TestBlockedConnectionsAreAuditedAndCounted(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	wantOpen(t, "tcp 10.0.0.5:22", "udp [2606:2800::666]:4443")
	g := startGuard(t, fenced())
	resolve(t, "www.test")
	wantClosed(t, "tcp 10.0.0.5:22", "udp [2606:2800::666]:4443", "tcp 93.0.0.4:22", "udp 93.0.0.4:443")
	agent, _ := os.Hostname()
	want := []auditLine{
		{"deny", "connection_blocked", "10.0.0.5", podAddr, 22, 1, "tcp", "10.0.0.5", agent, ""},
		{"deny", "connection_blocked", "2606:2800::666", "fd44::2", 4443, 1, "", "2606:2800::666", agent, ""},
		{"deny", "port_not_allowed", "www.test", podAddr, 22, 1, "tcp", "93.0.0.4", agent, ""},
		{"deny", "connection_blocked", "www.test", podAddr, 443, 1, "", "93.0.0.4", agent, ""},
	}
	rig.Eventually(t, "the audit lines", func() bool { return len(g.blocked()) >= len(want) })
	if got := g.blocked(); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	const scan = 10000
	for port := range scan {
		if err := try("udp", fmt.Sprint("10.0.0.6:", 10000+port)); !rejected(err) {
			t.Fatal(err)
		}
	}
	rig.Eventually(t, "the metric", func() bool { return metric(t, "blocked_total") == len(want)+scan })
	wantClosed(t, "tcp 10.0.0.7:22") // counted though the guard stops at once
	g.Stop(t)
	lines, total := g.blocked(), 0
	for _, line := range lines {
		total += line.Count
	}
	if total != len(want)+1+scan || len(lines) > scan/2 {
		t.Errorf("%d lines count %d connections, want far fewer lines that count %d", len(lines), total, len(want)+1+scan)
	}
}
