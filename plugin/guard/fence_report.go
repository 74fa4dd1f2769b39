package guard

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

var (
	fenceBlocked = fenceCounter("blocked_total", "Connections that the fence rejected.")
	fenceWrites  = fenceCounter("writes_total", "Batches of grants that were written to the kernel.")
	fenceRefused = fenceCounter("refused_total", "Answers that were withheld because no grant could be made.")
	fenceRepairs = fenceCounter("repairs_total", "Times that the fence's table had to be built again.")
)

func fenceCounter(name, help string) prometheus.Counter {
	return promauto.NewCounter(prometheus.CounterOpts(metric("fence_"+name, help)))
}

func init() {
	gauge("fence_up", "1 while the fence's table stands.", func(d *deployment) int {
		if d.fenceStats().Standing {
			return 1
		}
		return 0
	})
	gauge("fence_grants", "Grants held: pairs of host and address.", func(d *deployment) int { return d.fenceStats().Grants })
}

func (d *deployment) fenceStats() fence.Stats {
	if d.fence.shared == nil {
		return fence.Stats{}
	}
	return d.fence.shared.Stats()
}

// fenceReports turns what the fence does into audit lines, metrics and log lines.
type fenceReports struct {
	to atomic.Pointer[Guard] // whose audit output gets the lines
}

func (r *fenceReports) Blocked(a fence.Attempt) {
	r.record(verdict.Decision{Host: a.To.Addr().String(), Port: a.To.Port(), Client: a.From}, 1)
}

func (r *fenceReports) BlockedUnseen(n uint64) { r.record(verdict.Decision{}, int(n)) }

func (r *fenceReports) record(d verdict.Decision, n int) {
	d.Reason = verdict.ConnectionBlocked
	r.to.Load().audit.RecordN(&d, n, time.Now())
	fenceBlocked.Add(float64(n))
}

func (r *fenceReports) Wrote() { fenceWrites.Inc() }

func (r *fenceReports) Repaired(cause, err error) {
	if err != nil {
		log.Errorf("The fence may be open, and no name resolves until it stands again: %v; then %v", cause, err)
		return
	}
	log.Warningf("Built the fence again: %v", cause)
	fenceRepairs.Inc()
}

var refusalLog = rate.Sometimes{Interval: time.Minute}

// reportRefusal tells the operator why, since the asker and the audit line say only "overloaded".
func reportRefusal(err error) {
	fenceRefused.Inc()
	refusalLog.Do(func() { log.Warningf("Withholding an answer: %v", err) })
}
