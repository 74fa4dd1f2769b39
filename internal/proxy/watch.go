package proxy

import (
	"maps"
	"slices"
	"time"
)

// watchInterval keeps the promise that a connection ends within 2 s of its denial. Asking again,
// rather than being told, covers every cause alike: a reload, a list edit, a pod's new labels.
const watchInterval = time.Second

func (p *Proxy) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-ticker.C:
		}
		for _, s := range p.snapshot() {
			s.review()
		}
		p.pipes.closeIdle()
	}
}

func (p *Proxy) snapshot() []*session {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.sessions))
}

// review counts the session's traffic, and ends it if the policy now denies one of its hosts.
func (s *session) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.aborted || s.server == nil {
		return
	}
	s.countLocked()
	s.client.keepAlive()
	s.server.keepAlive()
	for _, route := range s.routes {
		if route == nil {
			continue
		}
		if denial := s.guard.Revoked(route); denial != nil {
			s.guard.Record(&denial.Decision)
			s.abortLocked()
			return
		}
	}
}
