package cache

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/quota"
)

// The bounds on work under way. One client gets half of each at most. A
// resolution takes two sockets and about 50 KB for as long as upstream is silent.
var (
	MaxInFlight = quota.WithinFileLimit(2048)
	MaxWaiting  = 8192
)

// retryPatience is how long an asker of Either family waits for a failed family,
// when it could have the other's addresses at once.
const retryPatience = 250 * time.Millisecond

// Exchange sends upstream a fresh query on behalf of client. It may outlast ctx.
type Exchange func(ctx context.Context, client netip.Addr, name string, qtype uint16) (*dns.Msg, error)

// Options configures a Store. Every field is needed.
type Options struct {
	MinTTL, MaxTTL time.Duration
	Timeout        time.Duration
	MaxHosts       int
	Exchange       Exchange
	Source         string // names what Exchange asks
	Observe        func(resolution time.Duration)
}

// Clamp brings a TTL within MinTTL and MaxTTL.
func (o *Options) Clamp(ttl time.Duration) time.Duration { return min(max(ttl, o.MinTTL), o.MaxTTL) }

// Store resolves and holds hosts. Names are in lower case, without the final dot.
type Store struct {
	Options
	table           *table
	flying, waiting *quota.Quota

	mu      sync.Mutex
	flights map[string]*flight
}

// NewStore returns an empty store. It starts nothing.
func NewStore(o Options) *Store {
	return &Store{Options: o, table: newTable(o.MaxHosts), flying: quota.New(MaxInFlight), waiting: quota.New(MaxWaiting), flights: map[string]*flight{}}
}

// Reconfigure changes the options.
func (s *Store) Reconfigure(o Options) { s.Options = o }

// Sweep frees expired hosts, a few at a time, until ctx ends.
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

// Len returns the number of hosts held.
func (s *Store) Len() int { return s.table.len() }

// InFlight returns the number of resolutions that have a query upstream.
func (s *Store) InFlight() int {
	free, _ := s.flying.Peek(netip.Addr{})
	return MaxInFlight - free
}

// Peek returns the host's held records, or nil if Resolve is needed. It keeps no reference to host.
func (s *Store) Peek(host string, want Family, now time.Time) *Entry {
	if h := s.table.get(host, now); h != nil && !h.due(want, now) {
		return h
	}
	return nil
}

// Current returns the host's held records even if a failed family is due again, or nil.
func (s *Store) Current(host string, now time.Time) *Entry { return s.table.get(host, now) }

// Overloaded reports whether Resolve would turn client away. It keeps no reference to host.
func (s *Store) Overloaded(client netip.Addr, host string, now time.Time) bool {
	_, mayWait := s.waiting.Peek(client)
	_, mayFly := s.flying.Peek(client)
	if mayWait && mayFly {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return (!mayWait || s.flights[host] == nil) && s.table.get(host, now) == nil
}

// Resolve returns the host's records, after joining or starting its one
// resolution if need be. It returns nil if client has too much under way.
func (s *Store) Resolve(client netip.Addr, host string, want Family, now time.Time) *Entry {
	if !s.waiting.Take(client) {
		return s.table.get(host, now)
	}
	defer s.waiting.Return(client)
	for {
		held, f := s.join(client, host, want, now)
		if f == nil {
			return held
		}
		if f.base == nil {
			<-f.done
			return f.held
		}
		var impatient <-chan time.Time
		if want == Either && held != nil {
			impatient = time.After(retryPatience - time.Since(f.started))
		}
		select {
		case <-f.done:
			held = f.held
		case <-impatient:
		}
		// The family that was not asked again may have expired meanwhile.
		if now = time.Now(); now.Before(f.base.Expires) {
			return held
		}
	}
}

// join returns what is held, and the flight to wait for if that will not do.
func (s *Store) join(client netip.Addr, host string, want Family, now time.Time) (*Entry, *flight) {
	s.mu.Lock()
	held, f := s.table.get(host, now), s.flights[host]
	if held != nil && !held.due(want, now) {
		s.mu.Unlock()
		return held, nil
	}
	if f != nil {
		s.mu.Unlock()
		return held, f
	}
	if f = s.newFlight(client, host, now, (*Store).land); f == nil {
		s.mu.Unlock()
		return held, nil
	}
	ask := qtypes
	for family := range ask {
		if held != nil && !held.status[family].IsFailure() {
			f.base, f.answers[family], ask[family] = held, held.answer(Family(family)), 0
		}
	}
	s.flights[f.host] = f
	s.mu.Unlock()
	f.start(ask)
	return held, f
}

// land holds what a flight brought.
func (s *Store) land(f *flight, now time.Time) {
	f.held = s.hold(f.host, &f.answers, f.base, now)
	s.table.put(f.held, f.client)
	s.mu.Lock()
	delete(s.flights, f.host)
	s.mu.Unlock()
}

// Relay asks upstream for a type other than A and AAAA, and holds nothing.
// It returns nil if client has too much under way.
func (s *Store) Relay(client netip.Addr, host string, qtype uint16) *Answer {
	f := s.newFlight(client, host, time.Now(), func(*Store, *flight, time.Time) {})
	if f == nil {
		return nil
	}
	f.start([2]uint16{qtype})
	<-f.done
	return &f.answers[0]
}

// Abort ends the resolutions of addresses under way, as their timeout would.
func (s *Store) Abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.flights {
		go f.expire()
	}
}
