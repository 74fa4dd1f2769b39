package cache

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/workers"
)

// familyGrace is how long one family's answer waits for the other's. Some
// upstreams drop AAAA queries; a working one answers both well within this.
const familyGrace = 250 * time.Millisecond

// flight is one resolution under way: a query or two, and one deadline. It is
// also their context, which so holds nothing of the client's.
type flight struct {
	store   *Store
	options *Options // as they were at the start
	key     Key
	name    string // the host with its final dot
	client  netip.Addr
	started time.Time
	base    *Entry    // if only the family that it lacks is asked
	from    time.Time // for a refresh, when the result comes into force
	done    chan struct{}

	mu        sync.Mutex
	changed   sync.Cond
	timer     *time.Timer
	answers   [2]answer // Pending until upstream has spoken
	tries     [2]int    // queries that are out
	overTCP   [2]bool
	firstOut  int // the first tries that are out; the last returns the client's slot, even after the deadline
	resent    int
	firstCame time.Time // when one family's answer came, if it could be served alone
	early     *Entry    // with only that family
	result    *Entry
}

// newFlight returns a flight for key, or nil if client has too many.
func (s *Store) newFlight(client netip.Addr, key Key, base *Entry, now time.Time) *flight {
	if !s.flying.Take(client) {
		return nil
	}
	f := &flight{store: s, options: s.Options(), key: key, name: dns.Fqdn(key.Host), client: client, started: now, base: base, done: make(chan struct{})}
	f.changed.L = &f.mu
	for family, qtype := range key.qtypes() {
		switch {
		case base != nil && base.Has(Family(family)):
			f.answers[family], f.firstCame = base.answer(Family(family)), now
		case qtype != 0:
			f.answers[family].status = Pending
		}
	}
	return f
}

func (f *flight) start() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timer = time.AfterFunc(f.nextEvent().Sub(f.started), f.tick)
	for i := range f.answers {
		if f.answers[i].status == Pending {
			f.tries[i]++
			f.firstOut++
			workers.Go(func() { f.try(i, true) })
		}
	}
}

// resendAt returns when a silent upstream is asked again. RFC 9520 allows three tries.
func (f *flight) resendAt() time.Time {
	timeout := f.options.Timeout
	return f.started.Add([...]time.Duration{min(timeout/3, time.Second), min(2*timeout/3, 3*time.Second), timeout}[f.resent])
}

func (f *flight) inGrace() bool { return !f.firstCame.IsZero() && f.early == nil }

func (f *flight) nextEvent() time.Time {
	if graceEnds := f.firstCame.Add(familyGrace); f.inGrace() && graceEnds.Before(f.resendAt()) {
		return graceEnds
	}
	return f.resendAt()
}

func (f *flight) tick() {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if f.result != nil {
		return
	}
	if now.Sub(f.started) >= f.options.Timeout {
		f.finish()
		return
	}
	if f.inGrace() && now.Sub(f.firstCame) >= familyGrace {
		f.early = f.base
		if f.base == nil {
			f.early = f.store.storeResult(f, now, false)
		}
		f.changed.Broadcast()
	}
	if !now.Before(f.resendAt()) {
		f.resend()
	}
	f.timer.Reset(f.nextEvent().Sub(now))
}

// resend asks again in case a packet was lost. The earlier tries go on listening, in case upstream is only slow.
func (f *flight) resend() {
	f.resent++
	for i := range f.answers {
		if f.answers[i].status == Pending && !f.overTCP[i] && f.store.resending.Take(f.client) {
			f.tries[i]++
			go f.try(i, false)
		}
	}
}

func (f *flight) try(i int, first bool) {
	a, replied := f.exchange(i)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tries[i]--
	if first {
		f.firstOut--
	}
	switch {
	case !first:
		f.store.resending.Return(f.client)
	case f.firstOut == 0:
		f.store.flying.Return(f.client)
	}
	if f.answers[i].status != Pending || !replied && f.tries[i] > 0 {
		return
	}
	f.answers[i] = a
	switch {
	case f.answers[1-i].status != Pending:
		f.finish()
	// Some servers say NXDOMAIN for the AAAA of a host that exists, so only that for A counts alone.
	case a.served > 0 || Family(i) == IPv4 && a.status == NoSuchName:
		f.firstCame = time.Now()
		f.timer.Reset(f.nextEvent().Sub(f.firstCame))
	}
}

// exchange asks upstream once, and again over TCP if the answer is truncated.
func (f *flight) exchange(i int) (a answer, replied bool) {
	q := Query{Client: f.client, Name: f.name, Type: f.key.qtypes()[i]}
	large := f.store.large
	if large.suspected(f.client, f.started) {
		if !large.ofSuspects.enter(f, f.client) {
			return answer{status: Overloaded}, false
		}
		defer large.ofSuspects.leave(f.client)
	}
	reply, err := f.store.Options().Exchange(f, q)
	switch {
	case reply == nil:
	case reply.Truncated && f.Err() == nil:
		f.mu.Lock()
		f.overTCP[i] = true
		f.mu.Unlock()
		if !large.truncated.enter(f, f.client) {
			return answer{status: Overloaded}, false
		}
		defer large.truncated.leave(f.client)
		q.OverTCP = true
		reply, err = f.store.Options().Exchange(f, q)
	case len(reply.Answer)+len(reply.Ns)+len(reply.Extra) > MaxAddresses+MaxChain:
		large.suspect(f.client)
	}
	if reply == nil && (errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)) {
		return answer{status: TimedOut}, false
	}
	return read(reply, q, f.key.Alias), reply != nil
}

func (f *flight) abort() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.result == nil && f.timer != nil {
		f.finish()
	}
}

func (f *flight) finish() {
	f.timer.Stop()
	now := time.Now()
	for i := range f.answers {
		switch a := &f.answers[i]; {
		case a.status == Pending:
			a.status = TimedOut
		case f.early != nil && f.base == nil && f.early.status[i] != Pending:
			a.ttl -= now.Sub(f.firstCame)
		}
	}
	f.result = f.store.storeResult(f, now, true)
	f.options.Observe(now.Sub(f.started))
	close(f.done)
	f.changed.Broadcast()
}

// wait returns the first entry that will do for want. It is nil if the flight
// has brought none that is in force, and another is needed.
func (f *flight) wait(want Family) *Entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	for joined := time.Now(); f.result == nil; f.changed.Wait() {
		if e := f.early; e != nil && e.Expires.After(joined) && f.inForce() {
			if want == Either && f.base != nil || e.answers(want, time.Until(e.Expires)) {
				return e
			}
		}
	}
	if !f.inForce() {
		return nil
	}
	return f.result
}

// inForce reports whether what the flight brings may be served now: not before the entry that it
// refreshes has expired, nor after the family that it kept has.
func (f *flight) inForce() bool {
	return (f.from.IsZero() || !time.Now().Before(f.from)) && (f.base == nil || time.Now().Before(f.base.Expires))
}

func (f *flight) Deadline() (time.Time, bool) { return f.started.Add(f.options.Timeout), true }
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
