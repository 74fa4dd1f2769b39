package proxy

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const patience = 30 * time.Second

// script is a Guard that allows the hosts of its map, each of which leads to a server on loopback.
type script struct {
	mu       sync.Mutex
	hosts    map[string]netip.AddrPort
	via      *url.URL
	stopped  bool // so nothing can be recorded
	recorded []string
	traffic  map[string][2]uint64
	warnings []string
}

func (g *script) Route(c *verdict.Connection) *verdict.Route {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := &verdict.Route{Decision: verdict.Decision{Host: c.Target.Name(), Port: c.Target.Port, Protocol: c.Protocol}}
	server, allowed := g.hosts[r.Host]
	switch {
	case c.Evidence == verdict.Unread:
		r.NeedsName = true
	case c.Evidence == verdict.TooMany:
		r.Reason = verdict.Overloaded
	case c.Evidence != verdict.Name:
		r.Reason = verdict.NoServerName
	case !allowed:
		r.Reason = verdict.DomainNotAllowed
	default:
		r.Outcome, r.Addrs, r.Port, r.Via = verdict.Allow, []netip.Addr{server.Addr()}, server.Port(), g.via
		r.NeedsName = c.Way == verdict.WayProxy && verdict.IsWebPort(c.Target.Port)
	}
	return r
}

func (g *script) Revoked(r *verdict.Route) *verdict.Route {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, allowed := g.hosts[r.Host]; allowed {
		return nil
	}
	return &verdict.Route{Decision: verdict.Decision{Host: r.Host, Protocol: r.Protocol, Reason: verdict.DomainDenied}}
}

func (g *script) Record(d *verdict.Decision) (recorded bool) {
	g.change(func() {
		recorded = !g.stopped
		g.recorded = append(g.recorded, strings.Join(strings.Fields(d.Outcome.String()+" "+string(d.Protocol)+" "+d.Host+" "+string(d.Reason)), " "))
	})
	return recorded
}

func (g *script) Count(t *verdict.Traffic) {
	g.change(func() {
		g.traffic[t.Host] = [2]uint64{g.traffic[t.Host][0] + t.Sent, g.traffic[t.Host][1] + t.Received}
	})
}

func (g *script) Failed(*verdict.Route, *DialError) {}

func (g *script) Warn(err error) { g.change(func() { g.warnings = append(g.warnings, err.Error()) }) }

func (g *script) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
}

// bench is a proxy with an explicit listener, and one that reads names as a gateway's does.
type bench struct {
	*script
	tb              testing.TB
	proxy           *Proxy
	explicit, named string
}

func newBench(tb testing.TB) *bench { return newBenchOf(tb, 1000) }

func newBenchOf(tb testing.TB, limit int) *bench {
	b := &bench{script: &script{hosts: map[string]netip.AddrPort{}, traffic: map[string][2]uint64{}}, tb: tb, proxy: newProxy(limit)}
	tb.Cleanup(b.proxy.Close)
	for way, addr := range map[verdict.Way]*string{verdict.WayProxy: &b.explicit, verdict.WayGateway: &b.named} {
		listener := listen(tb)
		*addr = listener.Addr().String()
		b.proxy.Serve(listener, Entrance{Way: way}, b.script)
	}
	return b
}

func listen(tb testing.TB) net.Listener {
	listener, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = listener.Close() })
	return listener
}

// allow makes host lead to a new server, whose connections the test then plays.
func (b *bench) allow(host string) net.Listener {
	listener := listen(b.tb)
	b.change(func() { b.hosts[host] = addrPort(listener.Addr()) })
	return listener
}

// wantRecorded waits for every connection to end, and checks the decisions.
func (b *bench) wantRecorded(want ...string) {
	b.tb.Helper()
	eventually(b.tb, "the connections to end", func() bool { return b.proxy.Open() == 0 })
	b.change(func() {
		if !slices.Equal(b.recorded, want) {
			b.tb.Errorf("recorded %q, want %q", b.recorded, want)
		}
	})
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// peer is one end of a connection, played by the test.
type peer struct {
	*net.TCPConn
	tb testing.TB
}

func newPeer(tb testing.TB, conn net.Conn, err error) peer {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return peer{conn.(*net.TCPConn), tb}
}

func (b *bench) dial(addr, first string) peer {
	b.tb.Helper()
	conn, err := net.Dial("tcp", addr)
	return newPeer(b.tb, conn, err).send(first)
}

func (b *bench) accept(server net.Listener) peer {
	b.tb.Helper()
	_ = server.(*net.TCPListener).SetDeadline(time.Now().Add(patience))
	conn, err := server.Accept()
	return newPeer(b.tb, conn, err)
}

func (b *bench) tunnel(target string) peer {
	b.tb.Helper()
	return b.dial(b.explicit, "CONNECT "+target+" HTTP/1.1\r\n\r\n").expect(string(established))
}

func (p peer) send(text string) peer {
	p.tb.Helper()
	if _, err := io.WriteString(p, text); err != nil {
		p.tb.Fatal(err)
	}
	return p
}

func (p peer) expect(want string) peer {
	p.tb.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(p, got); string(got[:n]) != want {
		p.tb.Fatalf("got %.400q (%v), want %.400q", got[:n], err, want)
	}
	return p
}

// rest reads to the end and closes. It adds "[reset]" if that was no orderly one.
func (p peer) rest() string {
	p.tb.Helper()
	defer p.Close()
	got, err := io.ReadAll(p)
	if isTimeout(err) {
		p.tb.Fatalf("the connection stays open after %.400q", got)
	}
	if err != nil {
		return string(got) + "[reset]"
	}
	return string(got)
}

func (p peer) expectRest(want string) {
	p.tb.Helper()
	if got := p.rest(); got != want {
		p.tb.Fatalf("got %.400q, want %.400q", got, want)
	}
}

func helloFor(config *tls.Config) string {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, config).Handshake() }()
	hello := make([]byte, 64<<10)
	n, _ := far.Read(hello)
	return string(hello[:n])
}

func helloTo(host string) string {
	return helloFor(&tls.Config{ServerName: host, InsecureSkipVerify: true})
}

// inRecords cuts a hello's one record into records of so many bytes.
func inRecords(hello string, size int) (records []string) {
	for part := range slices.Chunk([]byte(hello[5:]), size) {
		records = append(records, hello[:3]+string([]byte{byte(len(part) >> 8), byte(len(part))})+string(part))
	}
	return records
}
