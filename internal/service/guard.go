package service

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Guard is one block in force. It outlives a change of config for as long as one
// block goes on serving its routes. After that it answers nothing.
type Guard struct {
	service      *Service
	engine       *engine.Engine
	unpacked     chan struct{} // has a token for each large reply on the normal path
	stopSweeping context.CancelFunc
	audit        atomic.Pointer[audit.Log]
	counters     atomic.Pointer[counters]
}

func (s *Service) newGuard(b *Block, settings *engine.Settings, log *audit.Log) *Guard {
	g := &Guard{service: s, unpacked: make(chan struct{}, maxUnpacked), engine: engine.New(settings, cache.NewStore(cacheOptions(b, s.metrics.observeResolution)))}
	g.audit.Store(log)
	g.counters.Store(s.metrics.countersFor(settings.Policy))
	var sweeping context.Context
	sweeping, g.stopSweeping = context.WithCancel(context.Background())
	go g.engine.Store.Sweep(sweeping)
	return g
}

func (g *Guard) configure(b *Block, settings *engine.Settings, log *audit.Log) {
	s := g.service
	g.counters.Store(s.metrics.countersFor(settings.Policy))
	g.engine.Store.Reconfigure(cacheOptions(b, s.metrics.observeResolution))
	g.engine.Configure(settings)
	s.closeLogs(g.audit.Swap(log))
}

func (g *Guard) close() {
	g.stopSweeping()
	settings := *g.engine.Settings()
	settings.Grants = nil
	g.engine.Configure(&settings)
	g.service.closeLogs(g.audit.Load())
}

// Settings returns what the guard decides by now.
func (g *Guard) Settings() *engine.Settings { return g.engine.Settings() }

// Record audits, counts and publishes a decision. It reports false once the guard
// has stopped: what cannot be recorded must not be allowed.
func (g *Guard) Record(d *verdict.Decision, now time.Time) bool {
	if !g.withLog(func(log *audit.Log) bool { return g.write(log, d, now) }) {
		return false
	}
	g.counters.Load().count(d)
	g.service.subscribers.publish(d, now)
	return true
}

// withLog calls write with the guard's log, and again if a new config has closed that one meanwhile.
func (g *Guard) withLog(write func(*audit.Log) bool) bool {
	for {
		log := g.audit.Load()
		if write(log) {
			return true
		}
		if g.audit.Load() == log {
			return false
		}
	}
}

func (g *Guard) write(log *audit.Log, d *verdict.Decision, now time.Time) bool {
	// Only a plain query can come from a stub resolver that is walking its search list. If
	// the walk comes to a Service that exists, that is what the client meant, and its denial counts.
	if d.Reason == verdict.SearchSuffix && d.Qtype != "" && d.Qtype != verdict.VerdictQtype && !g.Settings().NamesService(verdict.Host(d.Host)) {
		return log.Defer(d, g.Settings().Policy.BareNames(verdict.Host(d.Host), nil), now)
	}
	return log.Record(d, now)
}
