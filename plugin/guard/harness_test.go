package guard

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/fastpath"
)

// bench is a guard in a CoreDNS server with no sockets, in front of a function for an upstream.
type bench struct {
	*Guard
	handler  *fastHandler
	answerer fastpath.Answerer
}

var testClient = netip.MustParseAddr("10.240.0.1")

func openAudit(tb testing.TB) *audit.Log {
	tb.Helper()
	log, err := audit.Open(audit.Config{Path: filepath.Join(tb.TempDir(), "audit")})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = log.Close() })
	return log
}

func newBench(log *audit.Log, block string, upstream func(query *dns.Msg) *dns.Msg) (*bench, error) {
	c := caddy.NewTestController("dns", block)
	if err := setup(c); err != nil {
		return nil, err
	}
	g := deploymentOf(c).guards[0]
	g.block.Zone = "."
	g.block.AddPlugin(func(plugin.Handler) plugin.Handler {
		return plugin.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
			return dns.RcodeSuccess, w.WriteMsg(upstream(r))
		})
	})
	server, err := dnsserver.NewServer("dns://:53", []*dnsserver.Config{g.block})
	if err != nil {
		return nil, err
	}
	if g.identity, err = newIdentity(g.conf, g.block); err != nil {
		return nil, err
	}
	g.audit, g.counters = log, newCounters(g.engine.Policy())
	handler := newFastHandler(g, server, "udp")
	return &bench{g, handler, handler.NewAnswerer()}, nil
}

// wire is a client that keeps the reply as it would go out.
type wire struct {
	test.ResponseWriter
	reply []byte
}

func (w *wire) WriteMsg(m *dns.Msg) (err error) {
	w.reply, err = m.Pack()
	return err
}

func (w *wire) Write(reply []byte) (int, error) {
	w.reply = bytes.Clone(reply)
	return len(reply), nil
}

// normal returns the reply of the normal path.
func (b *bench) normal(query *dns.Msg, overTCP bool) []byte {
	w := &wire{ResponseWriter: test.ResponseWriter{TCP: overTCP}}
	b.handler.ServeDNS(w, query.Copy())
	return w.reply
}

// fast returns the reply of the fast path, or nil if it passes the packet on.
func (b *bench) fast(packet []byte) []byte {
	p := &fastpath.Packet{Query: packet, Client: testClient, Time: time.Now()}
	step := b.answerer.Answer(p)
	if step == fastpath.Wait {
		step = b.handler.Await(p)
	}
	if step != fastpath.Send {
		return nil
	}
	return p.Reply
}

func header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: 10}
}

func addressRecord(name, addr string) dns.RR {
	if netip.MustParseAddr(addr).Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: net.ParseIP(addr)}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: net.ParseIP(addr)}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
