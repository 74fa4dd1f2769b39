package guard

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/service"
)

// bench is a guard in a CoreDNS server with no sockets, in front of a function for an upstream.
type bench struct {
	*Guard
	service *service.Service
}

var testClient = netip.MustParseAddr("10.240.0.1")

// newBench returns a bench that audits to nowhere. The caller closes its service.
func newBench(block string, upstream func(query *dns.Msg) *dns.Msg) (*bench, error) {
	c := caddy.NewTestController("dns", block)
	if err := Setup(c); err != nil {
		return nil, err
	}
	b := &bench{guardsOf(c)[0], service.New(log)}
	b.block.Zone, b.conf.Audit.Stream = ".", audit.Nowhere
	b.block.AddPlugin(func(plugin.Handler) plugin.Handler {
		return plugin.HandlerFunc(func(_ context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
			return dns.RcodeSuccess, w.WriteMsg(upstream(r))
		})
	})
	server, err := dnsserver.NewServer("dns://:53", []*dnsserver.Config{b.block})
	if err != nil {
		return nil, err
	}
	b.server.Store(server)
	if err := b.service.Apply(service.Block{Config: b.conf, Upstream: b.exchange}); err != nil {
		return nil, err
	}
	b.inForce.Store(b.service.Guards()[0])
	return b, nil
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
	b.server.Load().ServeDNS(context.Background(), w, query.Copy())
	return w.reply
}

// fast returns the reply of the fast path, or nil if it passes the packet on.
func (b *bench) fast(packet []byte) []byte {
	p := &fastpath.Packet{Query: packet, Client: testClient, Time: time.Now()}
	step := b.inForce.Load().AnswerPacket(p)
	if step == fastpath.Wait {
		p.MayWait = true
		step = b.inForce.Load().AnswerPacket(p)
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
