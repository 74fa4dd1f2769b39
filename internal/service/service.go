// Package service is the guard itself, behind every entry point: it answers
// queries, judges hosts and ports, and records each decision. One Service lives as
// long as its process, and keeps its cache, grants and audit chain when its config changes.
package service

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Logger takes the service's messages for its operator.
type Logger interface {
	Infof(format string, args ...any)
	Warningf(format string, args ...any)
	Errorf(format string, args ...any)
}

// Service is a process's guards.
type Service struct {
	log         Logger
	metrics     *metrics
	outputs     audit.Outputs
	grants      *grants.Table
	state       atomic.Pointer[state] // nil before the first Apply and after Close
	subscribers subscribers
	proxy       proxyUse

	mu    sync.Mutex // one change at a time: a config, a list edit or Close
	fence fenceState
}

// state is what one Apply put in force.
type state struct {
	guards       []*Guard
	blocks       blocks // by the same index
	lists        *lists.Lists
	proxy        map[proxyAddr]int // the block that each listener belongs to
	stopWatching context.CancelFunc
}

// New returns a service that judges nothing until Apply.
func New(log Logger) *Service {
	s := &Service{log: log, grants: grants.New(grants.MaxBytes)}
	s.fence.complain.Interval = time.Minute
	s.metrics = newMetrics(s)
	return s
}

// Guards returns the guards in force, in the order of their blocks.
func (s *Service) Guards() []*Guard {
	if st := s.state.Load(); st != nil {
		return st.guards
	}
	return nil
}

// GuardFor returns the guard of the narrowest zone that holds a name, or nil.
func (s *Service) GuardFor(name string) *Guard {
	st := s.state.Load()
	if st == nil {
		return nil
	}
	if i := st.blocks.indexFor(dns.Fqdn(name)); i >= 0 {
		return st.guards[i]
	}
	return nil
}

// Judge decides whether client may connect to a host or address, on a port if that
// is not 0, and records the decision. An allowed verdict has the addresses to dial.
func (s *Service) Judge(client netip.Addr, target verdict.Target) *engine.Verdict {
	v := new(engine.Verdict)
	g := s.GuardFor(target.Name())
	if g == nil {
		return refusal(client, target, verdict.DomainNotAllowed)
	}
	now := g.engine.Judge(engine.Client{Addr: client}, target, v)
	if !g.Record(&v.Decision, now) {
		return refusal(client, target, verdict.Overloaded)
	}
	return v
}

func refusal(client netip.Addr, target verdict.Target, reason verdict.Reason) *engine.Verdict {
	return &engine.Verdict{Decision: verdict.Decision{Reason: reason, Host: target.Name(), Port: target.Port, Client: client}}
}

// Abort ends the resolutions under way as their timeout would, so that their queries get a reply before an exit.
func (s *Service) Abort() {
	for _, g := range s.Guards() {
		g.engine.Store.Abort()
	}
}

// Close stops every guard and writes the last audit lines. A fence stays active, and keeps its namespace closed.
func (s *Service) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.state.Load()
	if st == nil {
		return
	}
	st.stopWatching()
	s.closeProxy()
	fenced := s.closeFence()
	s.state.Store(nil)
	var closed sync.WaitGroup
	for _, g := range st.guards {
		closed.Go(g.close)
	}
	closed.Wait()
	if fenced {
		s.log.Warningf(`The fence stays active, so this network namespace is closed until a guard starts again: to open it, run "dnsguard fence remove"`)
	}
}

// Subscriber hears of a decision, which it may keep. It must not block.
type Subscriber func(d verdict.Decision, at time.Time)

// Subscribe has f called for every decision from now on, whether it is audited or not, until cancel is called.
func (s *Service) Subscribe(f Subscriber) (cancel func()) {
	s.subscribers.change(func(all []*Subscriber) []*Subscriber { return append(all, &f) })
	return func() {
		s.subscribers.change(func(all []*Subscriber) []*Subscriber {
			return slices.DeleteFunc(all, func(other *Subscriber) bool { return other == &f })
		})
	}
}

// subscribers is a list that is copied for each change, so that reading it takes no lock.
type subscribers struct {
	mu  sync.Mutex
	all atomic.Pointer[[]*Subscriber]
}

func (s *subscribers) load() []*Subscriber {
	if all := s.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (s *subscribers) change(edit func([]*Subscriber) []*Subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := edit(slices.Clone(s.load()))
	s.all.Store(&all)
}

func (s *subscribers) publish(d *verdict.Decision, now time.Time) {
	for _, f := range s.load() {
		(*f)(d.Clone(), now)
	}
}
