// Package audit writes one JSON line for each kind of decision, and folds repeats.
//
// A decision goes one way: the fold table says whether it is a repeat, the
// queue holds it as a compact record, and one goroutine for each destination
// spells out, seals and writes it. Only that goroutine ever waits for the destination.
package audit

import (
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Log is one user's handle on a destination.
type Log struct {
	outputs     *Outputs
	sink        *sink // nil if lines go nowhere
	denialsOnly bool
	key         []byte
	closed      atomic.Bool
}

// Record notes one decision. It keeps nothing of d and never waits for the
// destination. It reports false only after Close.
func (l *Log) Record(d *verdict.Decision, now time.Time) bool { return l.RecordN(d, 1, now) }

// RecordN notes n decisions that are all like d.
func (l *Log) RecordN(d *verdict.Decision, n int, now time.Time) bool {
	s := l.sink
	if s == nil {
		return !l.closed.Load()
	}
	pair := pairOf(d.Client, d.Host)
	wanted := n > 0 && (d.Outcome != verdict.Allow || !l.denialsOnly)
	var k kind
	if wanted {
		k = kindOf(pair, d)
	}
	sh := &s.shards[pair>>shardShift]

	sh.mu.Lock()
	if l.closed.Load() {
		sh.mu.Unlock()
		return false
	}
	tick := s.tick.Load() // Under the mutex, so that a shard never sees time go back.
	sh.searches.asked(pair, tick)
	behind := wanted && s.count(sh, k, tick, uint64(n), now, func(maxResolved int) fields {
		sh.scratch = sh.scratch[:0].decision(d, maxResolved)
		return sh.scratch
	})
	sh.mu.Unlock()

	if behind {
		yield()
	}
	return true
}

// Close ends this log. The last log of a destination writes all that is folded,
// deferred or summed, and gives a stalled destination closeWait to take it.
func (l *Log) Close() error {
	if l.closed.Swap(true) || l.sink == nil || !l.outputs.leave(l) {
		return nil
	}
	return l.sink.close()
}
