package service

import (
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

type fenceMetrics struct{ blocked, writes, refused, repairs prometheus.Counter }

func newFenceMetrics(m *metrics, s *Service) *fenceMetrics {
	m.gauge("fence_up", "1 while the fence's table is active.", func() int {
		if s.activeFence() != nil {
			return 1
		}
		return 0
	})
	m.gauge("fence_grants", "Live grants behind a fence: pairs of host and address.", func() int {
		if s.fence.open.Load() == nil {
			return 0
		}
		return s.grants.Len(time.Now())
	})
	return &fenceMetrics{
		blocked: m.counter("fence_blocked_total", "Connections that the fence rejected."),
		writes:  m.counter("fence_writes_total", "Batches of grants that were written to the kernel."),
		refused: m.counter("fence_refused_total", "Answers that were withheld because no grant could be made."),
		repairs: m.counter("fence_repairs_total", "Times that the fence's table had to be built again."),
	}
}

// grantFailed tells the operator why an answer is withheld.
func (s *Service) grantFailed(err error) {
	s.metrics.fence.refused.Inc()
	s.fence.complain.Do(func() { s.log.Warningf("Withholding an answer: %v", err) })
}

// fenceReports turns what the fence does into audit lines, metrics and log lines.
type fenceReports struct{ *Service }

// Blocked names the host, if the guard gave the address out.
func (r fenceReports) Blocked(a fence.Attempt) {
	addr, port := a.To.Addr(), a.To.Port()
	d := verdict.Decision{Reason: verdict.ConnectionBlocked, Host: addr.String(), Address: addr, Port: port, Client: a.From}
	if a.TCP {
		d.Protocol = verdict.TCP
	}
	if g, allowed := r.grants.Lookup(netip.Addr{}, addr, port, time.Now()); g != nil {
		d.Host = string(g.Basis.Host)
		// No port would let a ping through, nor UDP to a port of the proxy's.
		if !allowed && port != 0 {
			d.Reason = verdict.PortNotAllowed
		}
	}
	r.record(d, 1)
}

func (r fenceReports) BlockedUnseen(n uint64) {
	r.record(verdict.Decision{Reason: verdict.ConnectionBlocked}, int(n))
}

func (r fenceReports) record(d verdict.Decision, n int) {
	if st := r.state.Load(); st != nil && len(st.guards) > 0 {
		g, now := st.guards[st.blocks.main()], time.Now()
		who := g.Settings().Identify(engine.Client{Addr: d.Client})
		d.Agent = who.Agent
		if who.Profile != nil {
			d.Profile = who.Profile.Name
		}
		g.withLog(func(log *audit.Log) bool { return log.RecordN(&d, n, now) })
		r.subscribers.publish(&d, now)
	}
	r.metrics.fence.blocked.Add(float64(n))
}

func (r fenceReports) Wrote() { r.metrics.fence.writes.Inc() }

func (r fenceReports) Repaired(cause, err error) {
	if err != nil {
		r.log.Errorf("The fence may be open, and no name resolves until it is active again: %v; then %v", cause, err)
		return
	}
	r.log.Warningf("Built the fence again: %v", cause)
	r.metrics.fence.repairs.Inc()
}
