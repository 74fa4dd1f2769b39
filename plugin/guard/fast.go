package guard

import (
	"context"
	"slices"
	"unsafe"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/reply"
)

// plainHandler is the server of one listener, for which the fast path answers nothing itself.
type plainHandler struct {
	server *dnsserver.Server
	ctx    context.Context
}

func newPlainHandler(server *dnsserver.Server) *plainHandler {
	return &plainHandler{server, serverContext(server)}
}

func (h *plainHandler) NewAnswerer() fastpath.Answerer            { return h }
func (*plainHandler) Answer(*fastpath.Packet) fastpath.Step       { return fastpath.Pass }
func (*plainHandler) Await(*fastpath.Packet) fastpath.Step        { return fastpath.Pass }
func (h *plainHandler) ServeDNS(w dns.ResponseWriter, r *dns.Msg) { h.server.ServeDNS(h.ctx, w, r) }

func (h *plainHandler) Timeouts() fastpath.Timeouts {
	return fastpath.Timeouts{First: h.server.ReadTimeout, Idle: h.server.IdleTimeout, Write: h.server.WriteTimeout, Queries: h.server.MaxTCPQueries}
}

// serverContext returns the context that server gives to a query from its own socket.
func serverContext(server *dnsserver.Server) context.Context {
	return context.WithValue(context.WithValue(context.Background(), dnsserver.Key{}, server), dnsserver.LoopKey{}, 0)
}

// fastHandler is a guard behind the fast path of one listener. It asks the same
// engine and renders with the same code as ServeDNS, and keeps no replies.
type fastHandler struct {
	*plainHandler
	guard *Guard
	stats *requestStats // nil without the prometheus plugin
}

func newFastHandler(g *Guard, server *dnsserver.Server, proto fastpath.Protocol) *fastHandler {
	g.server.Store(server)
	h := &fastHandler{plainHandler: newPlainHandler(server), guard: g}
	// That plugin credits a reply to the plugin right after it.
	chain := append(g.pluginsAhead(), pluginName)
	if i := slices.Index(chain, "prometheus"); i >= 0 {
		h.stats = newRequestStats(server.Addr, string(proto), chain[i+1])
	}
	return h
}

func (h *fastHandler) NewAnswerer() fastpath.Answerer { return &answerer{fastHandler: h} }

type answerer struct {
	*fastHandler
	asking
}

func (a *answerer) Answer(p *fastpath.Packet) fastpath.Step { return a.answer(&a.asking, p, false) }

func (h *fastHandler) Await(p *fastpath.Packet) fastpath.Step {
	a := askings.Get().(*asking)
	defer askings.Put(a)
	return h.answer(a, p, true)
}

func (h *fastHandler) answer(a *asking, p *fastpath.Packet, mayWait bool) (step fastpath.Step) {
	defer func() {
		if r := recover(); r != nil {
			log.Errorf("Recovered from panic in the fast path: %v", r)
			vars.Panic.Inc()
			step = fastpath.Drop
		}
	}()
	g, q, now := h.guard, &a.question, p.Time
	name := a.query.Parse(p.Query)
	if name == nil {
		return fastpath.Pass
	}
	// TryDecide and record keep no part of the name, so it can stay in the query's buffer.
	q.Name, q.Type, q.Class = unsafe.String(&name[0], len(name)), a.query.Type, a.query.Class
	var known bool
	if q.Asker, known = g.identity.recall(p.Client, now); !known || isStatus(q) {
		return fastpath.Pass
	}
	switch {
	case mayWait:
		q.Name = string(name)
		now = g.engine.Decide(q, &a.verdict)
	case g.engine.TryDecide(q, now, &a.verdict):
	case q.Kind() == engine.ForRecords:
		return fastpath.Pass
	default:
		return fastpath.Wait
	}
	if p.Reply = reply.Append(p.Reply, &a.query, &a.verdict, g.conf.refusal); len(p.Reply) > a.query.Room() {
		return fastpath.Pass // The normal path compresses or truncates it.
	}
	if !g.record(a, now) {
		return fastpath.Drop
	}
	if h.stats != nil {
		h.stats.count(p, &a.query, now.Sub(p.Time))
	}
	return fastpath.Send
}
