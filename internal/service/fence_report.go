package service

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

type fenceMetrics struct{ blocked, writes, refused, repairs prometheus.Counter }

func newFenceMetrics(m *metrics, s *Service) *fenceMetrics {
	m.gauge("fence_up", "1 while the fence's table stands.", func() int {
		if s.fenceStats().Standing {
			return 1
		}
		return 0
	})
	m.gauge("fence_grants", "Grants held: pairs of host and address.", func() int { return s.fenceStats().Grants })
	return &fenceMetrics{
		blocked: m.counter("fence_blocked_total", "Connections that the fence rejected."),
		writes:  m.counter("fence_writes_total", "Batches of grants that were written to the kernel."),
		refused: m.counter("fence_refused_total", "Answers that were withheld because no grant could be made."),
		repairs: m.counter("fence_repairs_total", "Times that the fence's table had to be built again."),
	}
}

// fenceReports turns what the fence does into audit lines, metrics and log lines.
type fenceReports struct{ *Service }

func (r fenceReports) Blocked(a fence.Attempt) {
	r.record(verdict.Decision{Host: a.To.Addr().String(), Port: a.To.Port(), Client: a.From}, 1)
}

func (r fenceReports) BlockedUnseen(n uint64) { r.record(verdict.Decision{}, int(n)) }

func (r fenceReports) record(d verdict.Decision, n int) {
	d.Reason = verdict.ConnectionBlocked
	if st := r.state.Load(); st != nil && len(st.guards) > 0 {
		st.guards[st.blocks.main()].withLog(func(log *audit.Log) bool { return log.RecordN(&d, n, time.Now()) })
	}
	r.metrics.fence.blocked.Add(float64(n))
}

func (r fenceReports) Wrote() { r.metrics.fence.writes.Inc() }

func (r fenceReports) Repaired(cause, err error) {
	if err != nil {
		r.log.Errorf("The fence may be open, and no name resolves until it stands again: %v; then %v", cause, err)
		return
	}
	r.log.Warningf("Built the fence again: %v", cause)
	r.metrics.fence.repairs.Inc()
}
