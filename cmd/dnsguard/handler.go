package main

import (
	"context"
	"slices"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/metrics/vars"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

var droppedPackets = promauto.NewCounterVec(prometheus.CounterOpts(service.Metric("packets_dropped_total", "Queries that got no reply.")), []string{"cause"})

// newHandler returns what serves one listener: its guard alone where that is safe, and else CoreDNS's server.
func newHandler(l *guard.Listener, server *dnsserver.Server) *fastpath.Handler {
	ctx := context.WithValue(context.WithValue(context.Background(), dnsserver.Key{}, server), dnsserver.LoopKey{}, 0)
	dropped := map[fastpath.Loss]prometheus.Counter{}
	for _, cause := range []fastpath.Loss{fastpath.Busy, fastpath.SendFailed, fastpath.Unanswered} {
		dropped[cause] = droppedPackets.WithLabelValues(string(cause))
	}
	h := &fastpath.Handler{
		Normal:   dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) { server.ServeDNS(ctx, w, r) }),
		Lost:     func(cause fastpath.Loss) { dropped[cause].Inc() },
		Timeouts: fastpath.Timeouts{First: server.ReadTimeout, Idle: server.IdleTimeout, Write: server.WriteTimeout, Queries: server.MaxTCPQueries},
	}
	if l.Transport == transport.TLS {
		h.TLS = l.TLSConfig()
	}
	g, skipped, obstacle := l.Shortcut()
	if obstacle != "" {
		clog.Infof("No fast path on %s: %s", l.Addr, obstacle)
	}
	if g == nil {
		return h
	}
	fast := &shortcut{guard: g}
	if i := slices.Index(skipped, "prometheus"); i >= 0 {
		replier := append(skipped[i+1:len(skipped):len(skipped)], "guard")[0] // That plugin credits a reply to the one right after it.
		fast.udp, fast.tcp = newRequestStats(server.Addr, "udp", replier), newRequestStats(server.Addr, "tcp", replier)
	}
	h.Fast = fast.answer
	return h
}

// shortcut does for the fast path what CoreDNS's server and the skipped plugins would have done.
type shortcut struct {
	guard    *service.Guard
	udp, tcp *requestStats // nil without the prometheus plugin
}

func (s *shortcut) answer(p *fastpath.Packet) (step fastpath.Step) {
	defer func() {
		if r := recover(); r != nil {
			clog.Errorf("Recovered from panic in the fast path: %v", r)
			vars.Panic.Inc()
			step = fastpath.Drop
		}
	}()
	step = s.guard.AnswerPacket(p)
	switch {
	case step != fastpath.Send || s.udp == nil:
	case p.Stream:
		s.tcp.count(p)
	default:
		s.udp.count(p)
	}
	return step
}
