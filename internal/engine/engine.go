// Package engine is the one function from a question to a verdict.
package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Settings is all that an engine decides by. It never changes: a reload or a list edit makes a new one.
type Settings struct {
	Config     *config.Config
	Policy     *policy.Policy // Config's rules, with the content of their lists
	Identifier Identifier     // nil if a client's address alone decides its profile
	Grants     *grants.Table  // nil to record no answer
	// GrantFailed, if set, is told why an answer is withheld, since the client learns only "overloaded".
	GrantFailed func(error)
}

// Engine decides questions by the settings in force.
type Engine struct {
	Store *cache.Store

	settings     atomic.Pointer[Settings]
	edition      atomic.Uint64 // counts changes of settings
	granting     sync.RWMutex  // keeps a grant under the old settings from being made after Configure
	chains       chains
	machine      machine
	exceptions   viaExceptions
	unidentified *quota.Quota // questions that wait for their client to be known
}

// New returns an engine that resolves through store.
func New(s *Settings, store *cache.Store) *Engine {
	e := &Engine{Store: store, unidentified: quota.New(maxUnidentified)}
	e.settings.Store(s)
	return e
}

// Settings returns the settings in force.
func (e *Engine) Settings() *Settings { return e.settings.Load() }

// Configure puts settings in force in one step. Once it returns, the old ones grant nothing more.
func (e *Engine) Configure(s *Settings) {
	e.granting.Lock()
	defer e.granting.Unlock()
	e.settings.Store(s)
	e.edition.Add(1)
}

// need is what a decision has to wait for.
type need uint8

const (
	nothing need = iota
	identity
	resolution
	relay
	grant
)

// facts is what a decision rests on, beside the question.
type facts struct {
	*Settings
	now     time.Time
	held    *cache.Entry  // fresh from upstream
	relayed *cache.Answer // likewise, for another type
}

// decide is the whole decision. It never waits: it says what is missing instead.
func (e *Engine) decide(q *Question, f *facts, v *Verdict) need {
	v.reset(q, e.Store.MinTTL)

	// Who asks?
	who := f.Identify(q.Client)
	profile := who.Profile
	v.Agent, v.Rules = who.Agent, profile
	if profile == nil {
		v.deny(verdict.ClientNotAllowed, who.Why)
		if who.Pending {
			return identity
		}
		return nothing
	}
	v.Profile = profile.Name
	if v.Kind == Blocked {
		return v.deny(verdict.QtypeBlocked, verdict.Rule{})
	}

	// May they ask this name?
	if (v.Kind == ForVerdict || v.Kind == ForTarget) && !judgeTarget(q, profile, v) {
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
	e.chains.note(profile.Name, e.edition.Load(), v.Entry)

	// Record the answer, which opens the fence.
	if f.lacksGrant(v) {
		return grant
	}
	return nothing
}

// TryDecide is Decide if that need not wait, and otherwise reports false. It
// allocates nothing for a held or denied host, and keeps no reference to q.Name
// beyond v.
func (e *Engine) TryDecide(q *Question, now time.Time, v *Verdict) bool {
	switch e.decide(q, &facts{Settings: e.Settings(), now: now}, v) {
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
		f.Settings, f.now = e.Settings(), time.Now()
		ok := true
		switch e.decide(q, &f, v) {
		case nothing:
			return f.now
		case identity:
			if !e.awaitIdentity(q.Client) {
				return time.Now()
			}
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

// Judge decides whether client may connect to a host or address, on a port if
// that is not 0. An allowed verdict has the target's own addresses, which it grants to nobody.
func (e *Engine) Judge(client Client, target verdict.Target, v *Verdict) time.Time {
	return e.Decide(&Question{Client: client, target: target}, v)
}
