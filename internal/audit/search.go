package audit

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// maxDeferred bounds the denials that wait. A stub resolver asks for the bare name
// within milliseconds, so only probes stay long enough to count against it.
const maxDeferred = 8192

// deferral is a search_suffix denial that waits to see whether a bare name follows.
type deferral struct {
	kind    kind
	fields  fields
	at      time.Time
	due     uint32
	waiting *atomic.Int32 // the sink's count of deferrals
	settled atomic.Bool
}

// settle reports whether this call is the one that ends the wait.
func (p *deferral) settle() bool {
	first := !p.settled.Swap(true)
	if first {
		p.waiting.Add(-1)
	}
	return first
}

// searches matches a shard's pairs with the denials that they excuse.
type searches struct {
	waiting map[pair][]*deferral
	// recent holds the latest pairs, each with the tick in place of the bits that
	// index it. One that is overwritten early costs a needless line, no more.
	recent [1 << recentBits]uint64
}

const (
	recentBits = 10
	tickMask   = 1<<24 - 1 // 48 days of ticks
)

func (s *searches) asked(a pair, tick uint32) {
	s.recent[a%(1<<recentBits)] = uint64(a)&^tickMask | uint64(tick&tickMask)
	if len(s.waiting) > 0 {
		s.excuse(a)
	}
}

func (s *searches) excuse(a pair) {
	if list, ok := s.waiting[a]; ok {
		for _, p := range list {
			p.settle()
		}
		delete(s.waiting, a)
	}
}

func (s *searches) justAsked(a pair, tick uint32) bool {
	last := s.recent[a%(1<<recentBits)]
	return (last^uint64(a))&^tickMask == 0 && (tick-uint32(last))&tickMask < searchTicks
}

// Defer notes a search_suffix denial, unless the same client asks for one of the
// bare names within 5 s before or after it. It reports false only after Close.
func (l *Log) Defer(d *verdict.Decision, bare []verdict.Host, now time.Time) bool {
	s := l.sink
	if s == nil {
		return !l.closed.Load()
	}
	var p *deferral
	for _, host := range bare {
		a := pairOf(d.Client, string(host))
		sh := &s.shards[a>>shardShift]
		sh.mu.Lock()
		tick, closed := s.tick.Load(), l.closed.Load()
		done := closed || sh.searches.justAsked(a, tick)
		if !done && p == nil {
			p = s.newDeferral(d, tick, now)
		}
		if !done && p != nil {
			if sh.searches.waiting == nil {
				sh.searches.waiting = map[pair][]*deferral{}
			}
			sh.searches.waiting[a] = append(sh.searches.waiting[a], p)
		}
		sh.mu.Unlock()
		if closed {
			return p != nil
		}
		if done {
			if p != nil {
				p.settle()
			}
			return true
		}
	}
	return p != nil || l.Record(d, now)
}

// newDeferral copies d, or returns nil if too many wait already.
func (s *sink) newDeferral(d *verdict.Decision, tick uint32, now time.Time) *deferral {
	if s.deferred.Add(1) > maxDeferred {
		s.deferred.Add(-1)
		return nil
	}
	return &deferral{
		kind: kindOf(pairOf(d.Client, d.Host), d), fields: fields(nil).decision(d, maxFoldedResolved),
		at: now, due: tick + searchTicks, waiting: &s.deferred,
	}
}

// endSearches counts the denials that nothing has excused by the tick upTo.
func (s *sink) endSearches(upTo uint32) {
	var due []*deferral
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		for a, list := range sh.searches.waiting {
			list = slices.DeleteFunc(list, func(p *deferral) bool {
				if p.due <= upTo && p.settle() {
					due = append(due, p)
				}
				return p.settled.Load()
			})
			sh.searches.waiting[a] = list
			if len(list) == 0 {
				delete(sh.searches.waiting, a)
			}
		}
		if len(sh.searches.waiting) == 0 {
			sh.searches.waiting = nil
		}
		sh.mu.Unlock()
	}
	slices.SortStableFunc(due, func(a, b *deferral) int { return a.at.Compare(b.at) })
	for _, p := range due {
		sh := &s.shards[p.kind>>shardShift]
		sh.mu.Lock()
		s.count(sh, p.kind, s.tick.Load(), 1, p.at, func(int) fields { return p.fields })
		sh.mu.Unlock()
	}
}
