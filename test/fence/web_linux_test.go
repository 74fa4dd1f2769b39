package fence

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/test/rig"
)

// The tests in this file are about ports 80 and 443. Real clients try the proxy in test/proxy.

// serveSites has every address of the world tell, over HTTP and TLS, which site was asked for and where.
func (w *world) serveSites(tb testing.TB) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Host, " at ", r.Context().Value(http.LocalAddrContextKey))
	})
	w.serveHTTP(tb, handler)
	w.do(func() {
		listener, err := net.Listen("tcp", ":443")
		if err != nil {
			tb.Error(err)
			return
		}
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
		server.StartTLS()
		tb.Cleanup(server.Close)
	})
}

// request asks for a site over conn, and returns the body or the error.
func request(conn net.Conn, site string) string {
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", site)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(string(body))
}

// visit dials addr as the agent and asks for a site there, over TLS on port 443.
func visit(addr, site string) string {
	conn, err := dial("tcp", addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	if strings.HasSuffix(addr, ":443") {
		conn = tls.Client(conn, &tls.Config{ServerName: site, InsecureSkipVerify: true})
	}
	return request(conn, site)
}

func wantVisit(tb testing.TB, addr, site, want string) {
	tb.Helper()
	if got := visit(addr, site); !strings.Contains(got, want) {
		tb.Errorf("%s at %s: got %q, want %q", site, addr, got, want)
	}
}

func TestAnAllowedAddressOpensNoOtherSite(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records).serveSites(t)
	web := []string{"93.0.0.1:80", "93.0.0.1:443", "[2606:2800::1]:80", "[2606:2800::1]:443"}
	for _, addr := range web {
		wantVisit(t, addr, "evil.test", "evil.test at "+addr)
	}
	wantOpen(t, "udp 93.0.0.1:443", "udp [2606:2800::1]:443")

	g := startGuard(t, fenced("allow api.test:*", "agent_id coder-7"))
	resolve(t, "api.test")
	for _, addr := range web {
		wantVisit(t, addr, "api.test", "api.test at "+addr)
		refusal := "dnsguard blocked evil.test:80: domain_not_allowed"
		if strings.HasSuffix(addr, ":443") {
			refusal = "access denied"
		}
		wantVisit(t, addr, "evil.test", refusal)
	}
	kept := mustDial(t, "tcp", "93.0.0.1:80")
	if first, second := request(kept, "api.test"), request(kept, "evil.test"); !strings.HasPrefix(first, "api.test at") || !strings.HasPrefix(second, "dnsguard blocked") {
		t.Errorf("on one connection: %q, then %q", first, second)
	}
	wantClosed(t, "udp 93.0.0.1:443", "udp [2606:2800::1]:443", "udp 93.0.0.1:80")
	want := auditLine{"deny", "domain_not_allowed", "evil.test", podAddr, 443, 1, "tls", "93.0.0.1", "coder-7", ""}
	rig.Eventually(t, "the audit line", func() bool { return slices.Contains(g.blocked(), want) })
}

// A program that has kept an address for a long time looks like one that never asked.
func TestWebPortsNeedNoGrant(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records).serveSites(t)
	g := startGuard(t, fenced("allow api.test other.test", "ports 80,443"))
	wantVisit(t, "93.0.0.1:443", "api.test", "api.test at 93.0.0.1:443")
	wantVisit(t, "93.6.6.6:443", "other.test", "other.test at 93.0.0.3:443")
	wantVisit(t, "[64:ff9b::93.6.6.6]:80", "other.test", "other.test at 93.0.0.3:80")
	resolve(t, "api.test", "other.test")
	if writes := metric(t, "writes_total"); writes > 0 {
		t.Errorf("%d writes to the kernel", writes)
	}

	g.Kill()
	wantClosed(t, "tcp 93.0.0.1:443", "tcp 93.0.0.1:80", "tcp [2606:2800::1]:443")
}

func TestPrivateAndLiteralAddressesAreNotRedirected(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records).serveSites(t)
	startGuard(t, fenced("unlisted deny", "allow_private db.test 10.96.0.0/12", "allow_literal 93.7.0.0/16 443"))
	wantClosed(t, "tcp 10.96.0.20:80", "tcp [fd00::5]:443", "tcp [64:ff9b::10.0.0.5]:443")
	resolve(t, "db.test")
	wantVisit(t, "10.96.0.20:80", "any.test", "any.test at 10.96.0.20:80")
	wantVisit(t, "93.7.0.1:443", "any.test", "any.test at 93.7.0.1:443")
	wantOpen(t, "udp 10.96.0.20:443", "udp 93.7.0.1:443")
	wantVisit(t, "93.7.0.1:80", "any.test", "dnsguard blocked")
}

// The test's own world stands in for the metadata services, at addresses that no cloud uses.
func TestAllowMetadata(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records+"\nmeta.test. 60 A 169.254.77.7").serveSites(t)
	g := startGuard(t, fenced("allow_metadata 169.254.77.7:80 [fd00:ec2:77::7]:80"))
	wantVisit(t, "169.254.77.7:80", "id", "id at 169.254.77.7:80")
	wantVisit(t, "[fd00:ec2:77::7]:80", "id", "id at [fd00:ec2:77::7]:80")
	wantClosed(t, "tcp 169.254.77.7:22", "tcp 169.254.77.8:80", "udp 169.254.77.7:80")
	wantVisit(t, "93.0.0.1:80", "meta.test", "private_ip_range")
	wantVisit(t, "93.0.0.1:80", "169.254.77.7", "ip_literal_blocked")
	if verdict := askChaos(t, "169.254.77.7:80"); verdict[0] != "verdict=deny" {
		t.Errorf("its verdict is %v", verdict)
	}
	g.mustReload(t, fenced())
	wantClosed(t, "tcp 169.254.77.7:80")
}

func TestTheProxysListeners(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records).serveSites(t)
	g := startGuard(t, fenced("allow api.test", "proxy 127.0.0.1:3128"))
	conn := mustDial(t, "tcp", "127.0.0.1:3128")
	fmt.Fprint(conn, "GET http://api.test/ HTTP/1.1\r\nHost: api.test\r\nConnection: close\r\n\r\n")
	if page, _ := io.ReadAll(conn); !strings.Contains(string(page), "api.test at ") {
		t.Errorf("through the proxy line: %q", page)
	}

	// The listener for redirects is closed even to a rule that opens all of loopback.
	g.mustReload(t, fenced("allow_literal 127.0.0.0/8 *"))
	rules := nft(t, "list chain inet dnsguard to_guard")
	_, after, _ := strings.Cut(rules[strings.Index(rules, "@proxied4"):], " to ")
	wantClosed(t, "tcp "+strings.Fields(after)[0])
}

func TestAProgramConnectsFromAnotherAddressThanItAsks(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records).serveSites(t)
	startGuard(t, fenced("profile local {\nfrom 127.0.0.0/8\nallow api.test\n}"))
	wantVisit(t, "93.0.0.1:443", "api.test", "api.test at 93.0.0.1:443")
	wantVisit(t, "93.0.0.1:443", "evil.test", "access denied")
}

// Once conntrack has forgotten a redirected connection, its last segment would go to the address that was dialled.
func TestAForgottenConnectionSendsNothingOut(t *testing.T) {
	if !inPod(t) {
		return
	}
	w := newWorld(t, records)
	w.do(func() {
		nft(t, "table ip seen { counter stray {}; chain input { type filter hook prerouting priority -300; ip daddr 93.6.6.6 counter name stray; }; }")
	})
	sysctl(t, "net/netfilter/nf_conntrack_tcp_timeout_established", "1")
	sysctl(t, "net/netfilter/nf_conntrack_tcp_timeout_unacknowledged", "1")
	sysctl(t, "net/netfilter/nf_conntrack_tcp_timeout_max_retrans", "1")
	startGuard(t, fenced("allow api.test"))
	conns := []net.Conn{mustDial(t, "tcp", "93.6.6.6:443"), mustDial(t, "tcp", "93.6.6.6:53")}
	time.Sleep(1500 * time.Millisecond) // Only time ends the entries, and a longer wait does no harm.
	for _, conn := range conns {
		raw, _ := conn.(*net.TCPConn).SyscallConn()
		// The cork makes the data leave with the FIN, from which conntrack starts no new entry.
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1) })
		_, _ = conn.Write([]byte("secret"))
		_ = conn.Close()
	}
	resolve(t, "api.test")
	wantOpen(t, "tcp 93.0.0.1:4443") // over the same link, after them
	w.do(func() {
		if counter := nft(t, "list counter ip seen stray"); !strings.Contains(counter, "packets 0 ") {
			t.Errorf("the world got:\n%s", counter)
		}
	})
}
