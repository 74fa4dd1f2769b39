package service

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/reply"
)

// queryState is the memory that one query needs.
type queryState struct {
	query    reply.Query
	question engine.Question
	verdict  engine.Verdict
}

var queryStates = sync.Pool{New: func() any { return new(queryState) }}

const (
	// largeRecords is the size from which records take hundreds of KB, or megabytes, once they are unpacked for plugins.
	largeRecords = 4096
	// maxUnpacked bounds how many such replies exist at once.
	maxUnpacked = 4
)

// Answer decides a query, records the decision and writes the reply, which w truncates
// to room bytes. It writes nothing if the guard has stopped, so that the client tries again.
func (g *Guard) Answer(ctx context.Context, w dns.ResponseWriter, r *dns.Msg, room int) error {
	s := queryStates.Get().(*queryState)
	defer queryStates.Put(s)
	if len(r.Question) != 1 || s.query.Set(r) != nil {
		return w.WriteMsg(new(dns.Msg).SetRcodeFormatError(r))
	}
	s.query.Room = room
	name := strings.ToLower(dns.Fqdn(r.Question[0].Name))
	s.question = engine.Question{
		Client: engine.Client{Addr: ClientOf(w), Context: ctx},
		Name:   name[:max(1, len(name)-1)], Type: s.query.Type, Class: s.query.Class, Notify: r.Opcode != dns.OpcodeQuery,
	}
	if isStatus(&s.question) {
		return w.WriteMsg(g.statusReply(r, &s.question))
	}
	now := g.engine.Decide(&s.question, &s.verdict)
	if !g.recordQuery(&s.verdict, now) {
		return nil
	}
	if size := len(s.verdict.Records); size > largeRecords && size <= room {
		g.unpacked <- struct{}{}
		defer func() { <-g.unpacked }()
	}
	m, err := reply.Msg(&s.query, &s.verdict, g.refusal())
	if err != nil {
		m = new(dns.Msg).SetRcode(r, dns.RcodeServerFailure)
	}
	return w.WriteMsg(m)
}

// AnswerPacket is Answer for the fast path. It asks the same engine and renders with the same code.
func (g *Guard) AnswerPacket(p *fastpath.Packet) fastpath.Step {
	s := queryStates.Get().(*queryState)
	defer queryStates.Put(s)
	name := s.query.Parse(p.Query)
	if name == nil {
		return fastpath.Pass
	}
	// TryDecide and Record keep no part of the name, so it can stay in the query's buffer.
	q, now := &s.question, p.Time
	*q = engine.Question{Client: engine.Client{Addr: p.Client}, Name: unsafe.String(&name[0], len(name)), Type: s.query.Type, Class: s.query.Class}
	switch {
	case isStatus(q):
		return fastpath.Pass
	case p.MayWait:
		q.Name = string(name)
		now = g.engine.Decide(q, &s.verdict)
	case g.engine.TryDecide(q, now, &s.verdict):
	default:
		return fastpath.Wait
	}
	if p.Stream {
		s.query.Room = dns.MaxMsgSize
	}
	p.Reply, p.Type, p.DO = reply.Append(p.Reply, &s.query, &s.verdict, g.refusal()), s.query.Type, s.query.DO
	if len(p.Reply) > s.query.Room {
		return fastpath.Pass // The normal path compresses or truncates it.
	}
	if !g.recordQuery(&s.verdict, now) {
		return fastpath.Drop
	}
	return fastpath.Send
}

func (g *Guard) recordQuery(v *engine.Verdict, now time.Time) bool {
	switch v.Cache {
	case engine.Hit:
		g.service.metrics.cacheHits.Inc()
	case engine.Miss:
		g.service.metrics.cacheMisses.Inc()
	case engine.Unused:
	}
	return g.Record(&v.Decision, now)
}

func (g *Guard) refusal() reply.Refusal {
	if g.Settings().Config.RefuseWith == config.NXDomain {
		return reply.NXDomain
	}
	return reply.Refused
}

// Handler returns a whole DNS server that is nothing but this guard.
func (g *Guard) Handler() *fastpath.Handler {
	return &fastpath.Handler{Fast: g.AnswerPacket, Normal: dns.HandlerFunc(g.serveDNS), Timeouts: fastpath.DefaultTimeouts}
}

func (g *Guard) serveDNS(w dns.ResponseWriter, r *dns.Msg) {
	opt := r.IsEdns0()
	if opt != nil && opt.Version() != 0 {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(r, dns.RcodeBadVers).SetEdns0(opt.UDPSize(), false))
		return
	}
	size := dns.MinMsgSize
	if _, isUDP := w.RemoteAddr().(*net.UDPAddr); !isUDP {
		size = dns.MaxMsgSize
	} else if opt != nil {
		size = max(size, int(opt.UDPSize()))
	}
	_ = g.Answer(context.Background(), truncating{w, size}, r, size) // A client that gets no reply asks again.
}

type truncating struct {
	dns.ResponseWriter
	size int
}

func (w truncating) WriteMsg(m *dns.Msg) error {
	m.Truncate(w.size)
	return w.ResponseWriter.WriteMsg(m)
}

// ClientOf returns the address that a query came from. An invalid one matches no from line.
func ClientOf(w dns.ResponseWriter) netip.Addr {
	var client netip.AddrPort
	switch addr := w.RemoteAddr().(type) {
	case *net.UDPAddr:
		client = addr.AddrPort()
	case *net.TCPAddr:
		client = addr.AddrPort()
	default:
		client, _ = netip.ParseAddrPort(addr.String())
	}
	return client.Addr().Unmap().WithZone("")
}
