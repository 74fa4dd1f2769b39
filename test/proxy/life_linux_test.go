package proxy

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// echo is a connection to the sites' echo port.
type echo struct {
	net.Conn
	lines *bufio.Reader
}

func openEcho(t *testing.T, host string) echo {
	t.Helper()
	conn, err := tunnel(proxyAddr, host+":"+sites.EchoPort)
	return greeted(t, conn, err)
}

func greeted(t *testing.T, conn net.Conn, err error) echo {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(2 * rig.Patience))
	e := echo{conn, bufio.NewReader(conn)}
	if got, err := e.lines.ReadString('\n'); got != "hello\n" {
		t.Fatalf("got %q, %v", got, err)
	}
	return e
}

func (e echo) ping() error {
	_, _ = io.WriteString(e, "ping\n")
	_, err := e.lines.ReadString('\n')
	return err
}

func (e echo) wantReset(t *testing.T) {
	t.Helper()
	if _, err := e.lines.ReadByte(); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("want a reset, got %v", err)
	}
}

func TestAReloadUnderLoadCutsNothing(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	const rules = "allow ok.example:7000"
	l := newLab(t, sites.New(t), verdict.WayProxy, rules)
	var load errgroup.Group
	reloaded := make(chan struct{})
	for range 4 {
		kept := openEcho(t, sites.OK)
		load.Go(func() error {
			for {
				fresh, err := tunnel(proxyAddr, "ok.example:7000")
				if err != nil {
					return err
				}
				if _, err := fresh.Read(make([]byte, 16)); fresh.Close() != nil || err != nil {
					return fmt.Errorf("a new connection: %w", err)
				}
				select {
				case <-reloaded:
					return kept.ping()
				case <-time.After(time.Millisecond):
				}
			}
		})
	}
	for i := range 10 {
		l.guard.Addr = fmt.Sprint("127.0.0.1:", 1053+i%2) // which replaces the guard, and not only its rules
		if !l.guard.Reload(t, l.corefile(fmt.Sprintf("%s new%d.example", rules, i))) {
			t.Fatal("the reload failed")
		}
	}
	close(reloaded)
	if err := load.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAConnectionEndsOnceItIsDenied(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	w, dir := sites.New(t), t.TempDir()
	w.SetRecords(t, sites.Records+"*.ok.example. 60 A "+sites.Shared4+"\nalias.example. 60 CNAME target.ok.example.\nsix.example. 60 AAAA "+sites.Shared6)
	list := "deny_file " + rig.WriteFile(t, dir, "deny.txt", "")
	rules := list + "\nallow *.ok.example:7000 alias.example:7000 six.example:7000\n"
	l := newLab(t, w, verdict.WayProxy, rules+"allow other.example:7000\nallow_literal 10.9.0.5 7000")
	open := map[string]echo{}
	for _, host := range []string{"kept.ok.example", "listed.ok.example", "alias.example", "six.example", sites.Other, sites.PrivateAddr} {
		open[host] = openEcho(t, host)
	}

	rig.WriteFile(t, dir, "deny.txt", "listed.ok.example\ntarget.ok.example\n")
	open["listed.ok.example"].wantReset(t)
	open["alias.example"].wantReset(t)
	l.audited(t, denied("alias.example", "tcp", verdict.DomainDenied))

	// This reload also takes the listener away, which ends no connection.
	l.guard.Reload(t, strings.Replace(l.corefile(rules+"deny_cidr 2606:2800::/32"), proxyAddr, "127.0.0.1:3129", 1))
	for _, host := range []string{"six.example", sites.Other, sites.PrivateAddr} {
		open[host].wantReset(t)
	}
	if err := open["kept.ok.example"].ping(); err != nil {
		t.Error(err)
	}
	if _, err := tunnel(proxyAddr, "kept.ok.example:7000"); err == nil {
		t.Error("the old listener is still open")
	}
}

func TestAtTheLimitOnOpenFiles(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	rig.Need(t, "prlimit")
	l := newLab(t, sites.New(t), verdict.WayProxy, "allow ok.example:7000", "prlimit", "--nofile=128")
	var open []echo
	for range 128 / 4 / 2 {
		open = append(open, openEcho(t, sites.OK))
	}
	for range 200 {
		if conn, err := net.Dial("tcp", proxyAddr); err == nil { // and it says nothing
			open = append(open, echo{Conn: conn})
		}
	}
	rig.Eventually(t, "a clear refusal", func() bool {
		_, err := tunnel(proxyAddr, "ok.example:7000")
		return strings.Contains(err.Error(), "error=connection_limit_reached")
	})
	l.guard.Await(t, "limit on open files")
	l.audited(t, line{Verdict: "deny", Reason: "overloaded"})

	neighbour := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	conn, err := neighbour.Dial("tcp", proxyAddr)
	if err == nil {
		_, _ = io.WriteString(conn, "CONNECT ok.example:7000 HTTP/1.1\r\n\r\n")
		_, err = io.ReadFull(conn, make([]byte, len("HTTP/1.1 200 Connection established\r\n\r\n")))
	}
	greeted(t, conn, err)

	for _, e := range open {
		_ = e.Close()
	}
	rig.Eventually(t, "the guard to recover", func() bool {
		conn, err := tunnel(proxyAddr, "ok.example:7000")
		return err == nil && conn.Close() == nil
	})
}

func TestDrainingAndTraffic(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	l := newLab(t, sites.New(t), verdict.WayGateway, "allow ok.example:7000\nagent_id coder", "sh", "-c", `exec "$@" -drain 10m`, "sh")
	conn, err := net.Dial("tcp", "127.0.0.1:7000")
	e := greeted(t, conn, err)
	_ = l.guard.Cmd.Process.Signal(syscall.SIGTERM)
	rig.Eventually(t, "the listener to close", func() bool {
		probe, err := net.Dial("tcp", "127.0.0.1:443")
		return err != nil || probe.Close() != nil
	})
	if err := e.ping(); err != nil || len(l.guard.Ask(t, sites.OK, 1).Answer) != 1 {
		t.Errorf("while it drains: %v", err)
	}
	_ = e.Close()
	rig.Eventually(t, "the exit", l.guard.Exited)
	if got := l.audited(t, line{Event: "traffic", Host: sites.OK, Port: 7000, Agent: "coder"}); got.Sent != len("ping\n") || got.Received != len("hello\nping\n") {
		t.Errorf("got %+v", got)
	}
}

func TestAGatewayPortLeadsToOneHost(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	profile := func(n int, rules string) string {
		return fmt.Sprintf("profile p%d {\nfrom 127.0.0.%[1]d/32\n%s\n}\n", n, rules)
	}
	l := newLab(t, sites.New(t), verdict.WayGateway,
		profile(1, "allow ok.example:7000 other.example")+profile(2, "allow ok.example:7000 other.example:7000")+
			profile(3, "allow *.ok.example:7000")+profile(4, "allow ok.example"))
	for n, reason := range []verdict.Reason{2: verdict.AmbiguousHost, 3: verdict.AmbiguousHost, 4: verdict.PortNotAllowed, 5: verdict.ClientNotAllowed} {
		if n == 0 {
			continue
		}
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(n))}}
		conn, err := dialer.Dial("tcp", "127.0.0.1:7000")
		if reason == "" {
			greeted(t, conn, err)
			l.audited(t, allowed(sites.OK, "tcp", 7000))
		} else if err == nil {
			echo{conn, bufio.NewReader(conn)}.wantReset(t)
			l.audited(t, denied("", "tcp", reason))
		}
	}
}

func TestTheGuardsOwnMachine(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	w := sites.New(t)
	local, err := net.Listen("tcp", ":8080")
	if err != nil {
		t.Fatal(err)
	}
	defer local.Close()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: w.Addr}
	const outside = sites.Local4 + ":3128"
	g.Start(t, g.Block("guard {\nproxy "+outside+"\nprofile all {\nfrom 10.244.0.0/24\nallow_literal 127.0.0.1 8080\nallow_literal 10.244.0.2 8080\n}\n}"))
	for _, target := range []string{"127.0.0.1:8080", "2130706433:8080", sites.Local4 + ":8080"} {
		if _, err := tunnel(outside, target); err != nil {
			t.Errorf("%s from the same machine: %v", target, err)
		}
		w.Do(func() { _, err = tunnel(outside, target) })
		if err == nil || !strings.Contains(err.Error(), "private_ip_range") {
			t.Errorf("%s from another machine: %v", target, err)
		}
	}
}

func TestNoOpenRelay(t *testing.T) {
	t.Parallel()
	for corefile, want := range map[string]string{
		".:1053 {\nguard {\nproxy 0.0.0.0:3128\n}\n}":                                           "open relay",
		".:1053 {\nguard {\ngateway 10.96.0.53\n}\n}":                                           "open relay",
		".:1053 {\nguard {\ngateway 10.96.0.53\nprofile all {\nfrom 0.0.0.0/0\n}\n}\n}":         "open relay",
		".:1053 {\nbind 127.0.0.1\nguard {\ngateway 127.0.0.1 3128\nproxy 127.0.0.1:3128\n}\n}": "an address or port of its own",
	} {
		r := rig.Run(t, "", rig.Binary(t, "dnsguard"), "validate", "-conf", rig.WriteFile(t, t.TempDir(), "Corefile", corefile))
		if r.Code == 0 || !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Errorf("%q: %+v", corefile, r)
		}
	}
}

func TestEachBlockJudgesItsOwnNames(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	w := sites.New(t)
	block := func(key, lines string) string {
		return fmt.Sprintf("%s {\nbind 127.0.0.1\nguard {\n%s\n}\nforward . %s\n}\n", key, lines, w.Addr)
	}
	(&rig.Guard{Dir: t.TempDir()}).Start(t, block(".:1054", "ports 7000")+block(".:1053", "allow ok.example:7000\nproxy "+proxyAddr)+
		block("corp.example:1053", "allow_private db.corp.example:7000 10.9.0.0/24"))
	openEcho(t, sites.OK)
	openEcho(t, sites.Private)
	if _, err := tunnel(proxyAddr, "other.example:7000"); err == nil || !strings.Contains(err.Error(), "domain_not_allowed") {
		t.Errorf("the rules of another port's guard let it through: %v", err)
	}
}

func TestECH(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	l := newLab(t, sites.New(t), verdict.WayGateway, "allow ok.example")
	// An ECHConfigList with an X25519 key that no server has, and the public name ok.example.
	contents := "\x01\x00\x20\x00\x20" + strings.Repeat("\x09", 32) + "\x00\x04\x00\x01\x00\x01\x00\x0aok.example\x00\x00"
	config := "\xfe\x0d\x00" + string(byte(len(contents))) + contents
	shake := func() error {
		hidden := &tls.Config{ServerName: sites.Other, RootCAs: l.TLS.RootCAs, EncryptedClientHelloConfigList: []byte("\x00" + string(byte(len(config))) + config)}
		_, err := tls.Dial("tcp", "127.0.0.1:443", hidden)
		return err
	}
	if err := shake(); !strings.Contains(fmt.Sprint(err), "server rejected ECH") {
		t.Errorf("by its outer name it should reach the server: %v", err)
	}
	l.guard.Reload(t, l.corefile("allow ok.example\nech deny"))
	if err := shake(); !strings.Contains(fmt.Sprint(err), "access denied") {
		t.Errorf("under ech deny: %v", err)
	}
	l.audited(t, denied(sites.OK, "tls", verdict.NoServerName))
	if _, err := tls.Dial("tcp", "127.0.0.1:443", &tls.Config{ServerName: sites.OK, RootCAs: l.TLS.RootCAs}); err != nil {
		t.Errorf("with no ECH: %v", err)
	}
}

func TestMetrics(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	w := sites.New(t)
	g := rig.StartGuard(t, w.Upstream, "prometheus 127.0.0.1:9153\nguard {\nallow ok.example:7000,7001\nproxy "+proxyAddr+"\n}")
	e := openEcho(t, sites.OK)
	_, _ = tunnel(proxyAddr, "ok.example:7001")
	_, _ = tunnel(proxyAddr, "other.example:7000")
	want := func(samples ...string) {
		for _, sample := range samples {
			rig.Eventually(t, sample, func() bool {
				response, err := http.Get("http://127.0.0.1:9153/metrics")
				if err != nil {
					return false
				}
				defer response.Body.Close()
				text, _ := io.ReadAll(response.Body)
				return strings.Contains(string(text), "\ncoredns_guard_proxy_"+sample+"\n")
			})
		}
	}
	want(`connections_total{protocol="tcp",verdict="allow"} 2`, `connections_total{protocol="tcp",verdict="deny"} 1`,
		`dial_failures_total{cause="connection_refused"} 1`, `bytes_total{direction="received",profile=""} 6`, "open_connections 1")
	g.Reload(t, g.Block("prometheus 127.0.0.1:9153\nguard {\nunlisted deny\n}"))
	e.wantReset(t)
	want("revoked_total 1", "open_connections 0")
}
