// Package cache asks upstream once for each host and type, with A and AAAA as
// one, and keeps the raw records. It judges nothing: every client's policy sees the same records.
package cache

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/quota"
)

// The bounds on work under way. One client gets half of each at most.
const (
	// maxInFlight bounds resolutions. One takes two sockets and about 50 KB for as long as upstream is silent.
	maxInFlight = 2048
	maxWaiting  = 8192
)

// Query is one question to upstream.
type Query struct {
	Client  netip.Addr // on whose behalf
	Name    string     // in lower case, with the final dot
	Type    uint16
	OverTCP bool
}

// Exchange sends upstream a fresh query, and waits for the reply until ctx ends or
// later. The cache calls it again if that takes long, and over TCP if the reply is truncated.
type Exchange func(ctx context.Context, q Query) (*dns.Msg, error)

// Options configures a Store.
type Options struct {
	MinTTL, MaxTTL time.Duration
	Timeout        time.Duration
	MaxHosts       int // entries; a large one counts as several
	Exchange       Exchange
	Observe        func(resolution time.Duration)
	// Source tells one upstream from another. It may be empty.
	Source string
}

// Store is the cache.
type Store struct {
	options     atomic.Pointer[Options]
	table       *table
	maxInFlight int

	flying, waiting, resending *quota.Quota
	large                      *largeAnswers

	mu      sync.Mutex // taken after a flight's, and before the table's
	flights map[Key]*flight
}

// NewStore returns an empty cache. It starts nothing.
func NewStore(o Options) *Store {
	inFlight := quota.WithinFileLimit(maxInFlight)
	s := &Store{
		table: newTable(o.MaxHosts), maxInFlight: inFlight, flights: map[Key]*flight{},
		flying: quota.New(inFlight), waiting: quota.New(maxWaiting), resending: quota.New(inFlight / 4), large: newLargeAnswers(),
	}
	s.options.Store(&o)
	return s
}

// Options returns the options in force, which must not be changed.
func (s *Store) Options() *Options { return s.options.Load() }

// Reconfigure puts new options in force and keeps the entries, within the new
// MaxTTL and MaxHosts. Records from another Source stay only for the MinTTL that pins them.
func (s *Store) Reconfigure(o Options) {
	s.mu.Lock()
	old := s.options.Swap(&o)
	s.mu.Unlock()
	s.table.resize(o.MaxHosts)
	switch {
	case o.Source != old.Source:
		s.table.rewrite(func(e *Entry) *Entry {
			if !e.hasData() {
				return nil
			}
			return o.shortened(e, o.MinTTL)
		})
	case o.MaxTTL < old.MaxTTL:
		s.table.rewrite(func(e *Entry) *Entry { return o.shortened(e, o.MaxTTL) })
	}
}

// Sweep frees expired entries, a few at a time, until ctx ends.
func (s *Store) Sweep(ctx context.Context) {
	const perTick = 8
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for shard := 0; ; {
		select {
		case now := <-tick.C:
			for end := shard + perTick; shard < end; shard++ {
				s.table.sweep(shard, now)
			}
		case <-ctx.Done():
			return
		}
	}
}

// Len returns the number of entries.
func (s *Store) Len() int { return s.table.len() }

// InFlight returns the number of resolutions that have a query upstream.
func (s *Store) InFlight() int {
	free, _ := s.flying.Peek(netip.Addr{})
	return s.maxInFlight - free
}

// Get returns the cached entry, or nil if Resolve is needed. It never waits, and
// keeps no reference to key. An entry that is about to expire is fetched again on
// behalf of client, so call it only for a name that client may ask.
func (s *Store) Get(client netip.Addr, key Key, want Family, now time.Time) *Entry {
	e := s.table.get(key, now)
	if e == nil {
		return nil
	}
	switch left := e.Expires.Sub(now); {
	case !e.answers(want, left):
		return nil
	case left <= e.refresh:
		s.refresh(client, e, nil, now)
	case left <= e.refreshPart && e.lacks(want):
		s.refresh(client, e, e, now)
	}
	return e
}

// refresh fetches e's successor, once. With a base, it asks only for the family that e lacks.
func (s *Store) refresh(client netip.Addr, e, base *Entry, now time.Time) {
	begun, from := &e.refreshing[0], e.Expires
	if base != nil {
		begun, from = &e.refreshing[1], e.Expires.Add(-e.lapse)
	}
	// Clients that wait for an answer come first.
	if begun.Load() || s.InFlight() > s.maxInFlight/4 {
		return
	}
	s.mu.Lock()
	var f *flight
	if !begun.Load() && s.flights[e.Key] == nil {
		f = s.newFlight(client, e.Key, base, now)
	}
	if f == nil {
		s.mu.Unlock()
		return
	}
	begun.Store(true)
	f.from, s.flights[e.Key] = from, f
	s.mu.Unlock()
	f.start()
}

// Overloaded reports whether Resolve would turn client away. It keeps no reference to key.
func (s *Store) Overloaded(client netip.Addr, key Key) bool {
	_, mayWait := s.waiting.Peek(client)
	_, mayFly := s.flying.Peek(client)
	if mayWait && mayFly {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return !mayWait || s.flights[key] == nil
}

// Resolve returns the entry for key, after joining or starting its one
// resolution if need be. It returns nil if client has too much under way.
func (s *Store) Resolve(client netip.Addr, key Key, want Family) *Entry {
	if !s.waiting.Take(client) {
		return nil
	}
	defer s.waiting.Return(client)
	for {
		e, f := s.join(client, key, want, time.Now())
		if f != nil {
			e = f.wait(want)
		}
		if e != nil || f == nil {
			return e
		}
	}
}

// join returns the cached entry if that will do, and otherwise the flight to wait for.
func (s *Store) join(client netip.Addr, key Key, want Family, now time.Time) (*Entry, *flight) {
	s.mu.Lock()
	cached, f := s.table.get(key, now), s.flights[key]
	switch {
	case cached != nil && cached.answers(want, cached.Expires.Sub(now)):
		s.mu.Unlock()
		return cached, nil
	case f != nil:
		s.mu.Unlock()
		return nil, f
	}
	if cached != nil && !cached.hasData() {
		cached = nil
	}
	if f = s.newFlight(client, key, cached, now); f == nil {
		s.mu.Unlock()
		return nil, nil
	}
	s.flights[key] = f
	s.mu.Unlock()
	f.start()
	return nil, f
}

// storeResult caches what a flight has brought so far.
func (s *Store) storeResult(f *flight, now time.Time, final bool) *Entry {
	e := newEntry(f.key, &f.answers)
	from := now
	if f.from.After(now) {
		from = f.from
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if final {
		delete(s.flights, f.key)
	}
	o := s.Options()
	o.setLifetime(e, &f.answers, f.base, now, from)
	if o.Source != f.options.Source {
		e = o.shortened(e, o.MinTTL)
	}
	switch {
	case f.key == probe, !e.hasData() && e.life == 0, f.base != nil && !now.Before(f.base.Expires):
	case !from.After(now):
		s.table.put(e, f.client)
	case e.refresh > 0: // A refresh that failed is not kept: upstream gets another chance when the entry expires.
		s.table.queue(e)
	}
	return e
}

// probe is the root's name servers, under a key that no question has and that is never cached.
var probe = Key{Type: dns.TypeNS}

// Probe reports how upstream answers now. Its query tells upstream nothing of the client's choosing.
func (s *Store) Probe(client netip.Addr) Status {
	if e := s.Resolve(client, probe, Sole); e != nil {
		return e.Status(Sole)
	}
	return Overloaded
}

// Abort ends the resolutions under way, as their timeout would.
func (s *Store) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.flights {
		go f.abort()
	}
}
