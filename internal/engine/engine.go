// Package engine is the one function from a question to a verdict.
package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Engine decides questions by the policy in force.
type Engine struct {
	Store *cache.Store
	Fence Fence // nil for none; set before the first question

	policy   atomic.Pointer[policy.Policy]
	edition  atomic.Uint64 // counts changes of policy
	granting sync.RWMutex  // keeps a grant under the old policy from landing after SetPolicy
	chains   chains
}

// New returns an engine that resolves through store.
func New(p *policy.Policy, store *cache.Store) *Engine {
	e := &Engine{Store: store}
	e.policy.Store(p)
	return e
}

// Policy returns the policy in force.
func (e *Engine) Policy() *policy.Policy { return e.policy.Load() }

// SetPolicy puts a policy with the same profiles in force. Once it returns, the old one grants nothing more.
func (e *Engine) SetPolicy(p *policy.Policy) {
	e.granting.Lock()
	defer e.granting.Unlock()
	e.policy.Store(p)
	e.edition.Add(1)
}

// need is what a decision has to wait for.
type need uint8

const (
	nothing need = iota
	resolution
	relay
	grant
)

// facts is what a decision rests on, beside the question.
type facts struct {
	policy  *policy.Policy
	now     time.Time
	held    *cache.Entry  // fresh from upstream
	relayed *cache.Answer // likewise, for another type
}

// decide is the whole decision. It never waits: it says what is missing instead.
func (e *Engine) decide(q *Question, f *facts, v *Verdict) need {
	v.reset(q, e.Store.MinTTL)

	// Who asks?
	profile := f.policy.Profile(q.Profile)
	if profile == nil {
		return v.deny(verdict.ClientNotAllowed, verdict.Rule{})
	}
	v.Profile = profile.Name
	if v.Kind == Blocked {
		return v.deny(verdict.QtypeBlocked, verdict.Rule{})
	}

	// May they ask this name?
	if v.Kind == ForVerdict && !judgeTarget(profile, v) {
		return nothing
	}
	profile.JudgeName(verdict.Host(v.Host), v.Port, &v.ruling)
	if v.adopt(); v.Denied() {
		e.answerFromChain(q, f, profile, v)
		return nothing
	}
	if v.Kind == ForRecords {
		return e.screenRecords(f, profile, v)
	}

	// Resolve or reuse.
	if v.Entry = f.held; v.Entry == nil {
		if v.Entry = e.Store.Peek(v.Host, q.family(), f.now); v.Entry == nil {
			return resolution
		}
	}

	// Screen every address.
	if screen(profile, basisOf(v.Entry), v.Entry.Served(), v); v.Denied() {
		return nothing
	}
	if e.serve(q.family(), f.now, v); v.Denied() {
		return nothing
	}
	e.chains.note(q.Profile, e.edition.Load(), v.Entry)

	// Open the fence.
	if e.Fence != nil && !e.Fence.Granted(verdict.Host(v.Host), v.clean, v.Ports, v.TTL, f.now) {
		return grant
	}
	return nothing
}

// TryDecide is Decide if that need not wait, and otherwise reports false. It
// allocates nothing for a held or denied host, and keeps no reference to q.Name
// beyond v.
func (e *Engine) TryDecide(q *Question, now time.Time, v *Verdict) bool {
	switch e.decide(q, &facts{policy: e.Policy(), now: now}, v) {
	case nothing:
		return true
	case resolution:
		if e.Store.Overloaded(q.Addr, v.Host, now) {
			v.deny(verdict.Overloaded, v.Rule)
			return true
		}
	}
	return false
}

// Decide answers a question, and returns the time at which it did. After each
// wait it judges from the start, since the policy may have changed meanwhile.
func (e *Engine) Decide(q *Question, v *Verdict) time.Time {
	var f facts
	for {
		f.policy, f.now = e.Policy(), time.Now()
		ok := true
		switch e.decide(q, &f, v) {
		case nothing:
			return f.now
		case resolution:
			f.held = e.Store.Resolve(q.Addr, v.Host, q.family(), f.now)
			ok = f.held != nil
		case relay:
			f.relayed = e.Store.Relay(q.Addr, v.Host, q.Type)
			ok = f.relayed != nil
		case grant:
			granted, err := e.grant(&f, v)
			if granted {
				return f.now
			}
			ok = err == nil
		}
		if !ok {
			v.deny(verdict.Overloaded, v.Rule)
			return f.now
		}
	}
}
