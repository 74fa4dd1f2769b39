package cache

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/workers"
)

// flight is one resolution under way: a query or two, and one deadline. It is
// also their context, which so holds nothing of the asker's.
type flight struct {
	store    *Store
	client   netip.Addr
	host     string
	name     string // host with the final dot
	started  time.Time
	done     chan struct{}
	conclude func(*Store, *flight, time.Time) // called once, before done is closed
	running  atomic.Int32                     // the quota is returned by the last, even after the deadline

	mu      sync.Mutex
	timer   *time.Timer
	pending int // queries without an answer; 0 once concluded
	answers [2]Answer

	// Only for a host's addresses.
	base *Entry // the records whose failed family is asked again
	held *Entry // set before done is closed
}

func (s *Store) newFlight(client netip.Addr, host string, now time.Time, conclude func(*Store, *flight, time.Time)) *flight {
	if !s.flying.Take(client) {
		return nil
	}
	return &flight{store: s, client: client, host: host, name: dns.Fqdn(host), started: now, done: make(chan struct{}), conclude: conclude}
}

// start sends a query for each type that is not 0. Its answer goes to the same place in answers.
func (f *flight) start(qtypes [2]uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timer = time.AfterFunc(f.store.Timeout, f.expire)
	for i, qtype := range qtypes {
		if qtype != 0 {
			f.answers[i].Status = TimedOut
			f.pending++
			f.running.Add(1)
		}
	}
	for i, qtype := range qtypes {
		if qtype != 0 {
			workers.Go(func() { f.ask(i, qtype) })
		}
	}
}

func (f *flight) ask(i int, qtype uint16) {
	reply, err := f.store.Exchange(f, f.client, f.name, qtype)
	answer := read(reply, f.name, qtype)
	if reply == nil && (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)) {
		answer.Status = TimedOut
	}
	if f.running.Add(-1) == 0 {
		f.store.flying.Return(f.client)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending > 0 {
		if f.answers[i], f.pending = answer, f.pending-1; f.pending == 0 {
			f.finish()
		}
	}
}

func (f *flight) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending > 0 {
		f.pending = 0
		f.finish()
	}
}

func (f *flight) finish() {
	f.timer.Stop()
	took := time.Since(f.started)
	f.conclude(f.store, f, f.started.Add(took))
	f.store.Observe(took)
	close(f.done)
}

func (f *flight) Deadline() (time.Time, bool) { return f.started.Add(f.store.Timeout), true }
func (f *flight) Done() <-chan struct{}       { return f.done }
func (f *flight) Value(any) any               { return nil }

func (f *flight) Err() error {
	select {
	case <-f.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}
