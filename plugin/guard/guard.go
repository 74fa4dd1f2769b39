// Package guard is the CoreDNS plugin of dnsguard. It decides which names a
// client may ask and which addresses it may be told, and records each decision.
package guard

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/reply"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const pluginName = "guard"

// Guard is the plugin of one server block.
type Guard struct {
	conf      *config
	block     *dnsserver.Config
	ahead     int  // plugins before the guard in the chain
	decorated bool // one of them has the hook that the fast path needs
	next      plugin.Handler
	engine    *engine.Engine

	// Set when the instance starts.
	identity *identity
	audit    *audit.Log
	fence    *fence.Fence // nil for none
	counters []counters   // by ProfileID
	dns64    bool
	direct   bool // no plugin ahead looks at replies, so they can be written as bytes

	ready      atomic.Bool
	retired    atomic.Bool // a reload has replaced it
	server     atomic.Pointer[dnsserver.Server]
	busy       atomic.Int64 // queries in ServeDNS
	complained atomic.Int64 // when an upstream failure was last logged
}

// asking is the memory that one query needs.
type asking struct {
	query    reply.Query
	question engine.Question
	verdict  engine.Verdict
	reply    []byte
}

var askings = sync.Pool{New: func() any { return new(asking) }}

// Name implements plugin.Handler.
func (g *Guard) Name() string { return pluginName }

// Ready implements ready.Readiness. That plugin starts first, and would otherwise
// let a pod's agent start before the fence stands.
func (g *Guard) Ready() bool { return g.ready.Load() }

// ServeDNS implements plugin.Handler. It writes every reply itself, and so
// returns success even for SERVFAIL: the server would write a second one.
func (g *Guard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if depth, own := ctx.Value(depthKey{}).(int); own {
		return g.reenter(ctx, depth, w, r)
	}
	g.busy.Add(1)
	if g.retired.Load() {
		g.busy.Add(-1)
		process.handOn(ctx, w, r)
		return dns.RcodeSuccess, nil
	}
	defer g.busy.Add(-1)
	if g.server.Load() == nil {
		server, _ := ctx.Value(dnsserver.Key{}).(*dnsserver.Server)
		g.server.Store(server)
	}
	a := askings.Get().(*asking)
	defer askings.Put(a)
	if len(r.Question) != 1 || a.query.Set(r) != nil {
		return dns.RcodeFormatError, w.WriteMsg(new(dns.Msg).SetRcodeFormatError(r))
	}
	a.question = engine.Question{Name: nameOf(r), Type: a.query.Type, Class: a.query.Class, Notify: r.Opcode != dns.OpcodeQuery}
	if isStatus(&a.question) {
		return dns.RcodeSuccess, w.WriteMsg(g.statusReply(r, clientOf(w)))
	}
	state := request.Request{W: w, Req: r}
	a.question.Asker = g.identity.identify(ctx, state, clientOf(w))
	if !g.record(a, g.engine.Decide(&a.question, &a.verdict)) {
		return dns.RcodeSuccess, nil
	}
	if g.direct && a.verdict.Records == nil {
		if a.reply = reply.Append(a.reply[:0], &a.query, &a.verdict, g.conf.refusal); len(a.reply) <= state.Size() {
			_, err := w.Write(a.reply)
			return dns.RcodeSuccess, err
		}
	}
	m, err := reply.Msg(&a.query, &a.verdict, g.conf.refusal)
	if err != nil {
		return dns.RcodeServerFailure, plugin.Error(pluginName, err)
	}
	return dns.RcodeSuccess, w.WriteMsg(m)
}

// record audits and counts a decision. It reports false once the guard has
// stopped: an answer that cannot be recorded is not given, and the asker tries again elsewhere.
func (g *Guard) record(a *asking, now time.Time) (recorded bool) {
	d := &a.verdict.Decision
	if d.Reason == verdict.SearchSuffix && a.verdict.Kind != engine.ForVerdict {
		recorded = g.audit.Defer(d, g.engine.Policy().BareNames(verdict.Host(d.Host), nil), now)
	} else {
		recorded = g.audit.Record(d, now)
	}
	if recorded {
		g.counters[a.question.Profile].count(d)
	}
	return recorded
}

func nameOf(r *dns.Msg) string {
	name := strings.ToLower(dns.Fqdn(r.Question[0].Name))
	return name[:max(1, len(name)-1)]
}

func clientOf(w dns.ResponseWriter) netip.Addr {
	var client netip.AddrPort
	switch addr := w.RemoteAddr().(type) {
	case *net.UDPAddr:
		client = addr.AddrPort()
	case *net.TCPAddr:
		client = addr.AddrPort()
	default:
		client, _ = netip.ParseAddrPort(addr.String()) // An invalid address matches no from line.
	}
	return client.Addr().Unmap().WithZone("")
}

func isStatus(q *engine.Question) bool {
	return q.Kind() == engine.ForVerdict && q.Name == verdict.StatusQuestion[:len(verdict.StatusQuestion)-1]
}

func (g *Guard) statusReply(r *dns.Msg, client netip.Addr) *dns.Msg {
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	header := dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassCHAOS}
	m.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: g.status(client).Strings()}}
	return m
}
