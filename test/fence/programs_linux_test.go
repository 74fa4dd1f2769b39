package fence

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// serveHTTP serves port 80 of every address in the world.
func (w *world) serveHTTP(tb testing.TB, handler http.Handler) {
	w.do(func() {
		listener, err := net.Listen("tcp", ":80")
		if err != nil {
			tb.Error(err)
			return
		}
		server := &http.Server{Handler: handler}
		go func() { _ = server.Serve(listener) }()
		tb.Cleanup(func() { _ = server.Close() })
	})
}

// useResolver leaves the pod with the nameserver that Kubernetes gives it. Nothing tells programs of the guard.
func useResolver(tb testing.TB) { rig.Overlay(tb, "/etc/resolv.conf", "nameserver "+resolver+"\n") }

// Each program fetches the URLs that follow it, once each, and fails at the first that it cannot.
var programs = map[string][]string{
	"curl": {"curl", "--silent", "--show-error", "--fail", "--fail-early"},
	"python3": {"python3", "-c", `
import sys, urllib.request
for url in sys.argv[1:]: urllib.request.urlopen(url).read()`},
	"node": {"node", "-e", `(async () => { for (const url of process.argv.slice(1)) { const r = await fetch(url); await r.text(); if (!r.ok) process.exit(1) } })()`},
	"git":  {"sh", "-ec", `for url; do git ls-remote --exit-code "$url" main; done`, "sh"},
}

func TestRealPrograms(t *testing.T) {
	if !inPod(t) {
		return
	}
	rig.Need(t, "curl", "python3", "node", "git", "setpriv")
	w := newWorld(t, "")
	w.SetScript(numberedHosts(1))
	useResolver(t)
	// That is enough of a repository for git's dumb protocol.
	w.serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/HEAD") {
			fmt.Fprintln(w, "ref: refs/heads/main")
		} else {
			fmt.Fprintf(w, "%s\trefs/heads/main\n", strings.Repeat("a", 40))
		}
	}))
	barred := []string{"http://93.200.0.1/", "http://10.0.0.5/", "http://[2606:2800::666]/", "http://1.example/"}
	for name, command := range programs {
		if r := runAsAgent(t, append(command, barred...)...); r.Code != 0 {
			t.Fatalf("%s without a fence: %s", name, r.Stderr)
		}
	}

	startGuard(t, fenced("allow *.test"))
	next := 0
	for name, command := range programs {
		var urls []string
		for range 100 {
			urls, next = append(urls, fmt.Sprintf("http://%d.test/", next)), next+1
		}
		if r := runAsAgent(t, append(command, urls...)...); r.Code != 0 {
			t.Errorf("%s: %s", name, r.Stderr)
		}
		if blocked := metric(t, "blocked_total"); blocked > 0 {
			t.Fatalf("%s had %d connections blocked", name, blocked)
		}
	}
	if grants := metric(t, "grants"); grants != next {
		t.Errorf("%d grants for %d hosts", grants, next)
	}
	for name, command := range programs {
		for _, url := range barred {
			if r := runAsAgent(t, append(command, url)...); r.Code == 0 || strings.Contains(strings.ToLower(r.Stderr), "timed out") {
				t.Errorf("%s %s: %+v", name, url, r)
			}
		}
	}
}

func TestPingDoesNotLeave(t *testing.T) {
	if !inPod(t) {
		return
	}
	rig.Need(t, "python3", "setpriv")
	newWorld(t, records)
	sysctl(t, "net/ipv4/ping_group_range", "0 65535")
	ping := func(addr string) rig.Result {
		return runAsAgent(t, "python3", "-c", `
import socket, sys
six = ":" in sys.argv[1]
s = socket.socket(socket.AF_INET6 if six else socket.AF_INET, socket.SOCK_DGRAM, 58 if six else 1)
s.settimeout(60)
s.connect((sys.argv[1], 0))
s.send(bytes([128 if six else 8]) + bytes(7))
s.recv(64)`, addr)
	}
	targets := []string{"93.0.0.1", "2606:2800::1", "127.0.0.1"}
	for _, addr := range targets {
		if r := ping(addr); r.Code != 0 {
			t.Fatalf("%s without a fence: %s", addr, r.Stderr)
		}
	}
	startGuard(t, fenced("allow api.test:*"))
	resolve(t, "api.test")
	for _, addr := range targets {
		if r := ping(addr); !strings.Contains(r.Stderr, "PermissionError") {
			t.Errorf("%s: %+v", addr, r)
		}
	}
}

func TestDownloadOutlivesItsAddress(t *testing.T) {
	if !inPod(t) {
		return
	}
	rig.Need(t, "curl")
	w := newWorld(t, "cdn.test. 1 A 93.0.0.1")
	useResolver(t)
	const half = 4 << 20
	started, finish := make(chan struct{}), make(chan struct{})
	w.serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			_, _ = w.Write(make([]byte, half))
			close(started)
			<-finish
			_, _ = w.Write(make([]byte, half))
		}
	}))
	connectedTo := func() string { return runAsAgent(t, "curl", "-sw", "%{remote_ip}", "http://cdn.test/").Stdout }
	if got := connectedTo(); got != "93.0.0.1" {
		t.Fatalf("without a fence, curl reached %q", got)
	}

	g := startGuard(t, fenced("allow cdn.test", "min_ttl 1s"))
	args := append(asUser(agentUID), "curl", "--noproxy", "*", "-so", "/dev/null", "-w", "got %{size_download} bytes", "http://cdn.test/large")
	download := rig.Spawn(t, exec.Command(args[0], args[1:]...))
	<-started

	w.SetRecords(t, "cdn.test. 1 A 93.0.0.2")
	rig.Eventually(t, "the new address", func() bool {
		got := connectedTo()
		if got == "" {
			t.Fatal("a new connection failed")
		}
		return got == "93.0.0.2"
	})
	wantOpen(t, "tcp 93.0.0.1:4443") // for programs that keep addresses
	g.mustReload(t, fenced("allow cdn.test", "deny_cidr 93.0.0.1/32"))
	awaitClosed(t, "93.0.0.1:4443")

	close(finish)
	download.Await(t, fmt.Sprintf("got %d bytes", 2*half))
}

func TestCachedAnswersWriteNothing(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	startGuard(t, fenced())
	resolve(t, "api.test")
	for range 200 {
		resolve(t, "api.test")
		ask(t, "tcp", guardAddr, rig.Query("api.test", dns.TypeAAAA))
		askChaos(t, "api.test:4443")
	}
	if writes := metric(t, "writes_total"); writes != 1 {
		t.Errorf("%d writes to the kernel, want 1", writes)
	}
}
