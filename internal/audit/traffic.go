package audit

import (
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	trafficTicks = uint32(10 * time.Second / tickLength)
	// maxFlowBytes holds some 30,000 flows with names of the usual length.
	maxFlowBytes = 4 << 20
	flowOverhead = 80 // a map entry and its total
)

// total is the bytes of one flow that are not written yet.
type total struct {
	sent, received uint64
	latest         time.Time
}

// flows sums traffic by client, host and port. Its mutex is taken before the queue's.
type flows struct {
	mu      sync.Mutex
	totals  map[string]*total // by the fields that name the flow
	size    int
	scratch fields
}

// Traffic adds bytes to the next traffic line of their client, host and port. It
// keeps nothing of t and never waits for the destination. It reports false only after Close.
func (l *Log) Traffic(t *verdict.Traffic, now time.Time) bool {
	if l.sink == nil || l.denialsOnly || t.Sent|t.Received == 0 {
		return !l.closed.Load()
	}
	f := &l.sink.flows
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.closed.Load() {
		return false
	}
	f.scratch = f.scratch[:0].flow(t)
	sum := f.totals[string(f.scratch)]
	if sum == nil {
		if f.size >= maxFlowBytes {
			f.drain(&l.sink.queue)
		}
		if f.totals == nil {
			f.totals = map[string]*total{}
		}
		sum = new(total)
		f.totals[string(f.scratch)] = sum
		f.size += len(f.scratch) + flowOverhead
	}
	sum.sent += t.Sent
	sum.received += t.Received
	sum.latest = now
	return true
}

// flush queues a line for each flow.
func (f *flows) flush(q *queue) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain(q)
}

func (f *flows) drain(q *queue) {
	var line fields
	for flow, sum := range f.totals {
		line = append(line[:0], flow...)
		q.push(line.number(keySent, sum.sent).number(keyReceived, sum.received), 0, sum.latest)
	}
	f.totals, f.size = nil, 0
}
