// Package engine is the one function from a question to a verdict.
package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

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
	granting     sync.RWMutex // keeps a grant under the old settings from being made after Configure
	aliases      aliases
	machine      machine
	exceptions   viaExceptions
	unidentified *quota.Quota // questions that wait for their client to be known
}

// New returns an engine that resolves through store.
func New(s *Settings, store *cache.Store) *Engine {
	e := &Engine{Store: store, aliases: newAliases(), unidentified: quota.New(maxUnidentified)}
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
}

// need is what a decision has to wait for.
type need uint8

const (
	nothing need = iota
	identity
	resolution
	grant
)

// facts is what a decision rests on, beside the question.
type facts struct {
	*Settings
	now time.Time
	// missing is what a resolution is needed for, and fetched what the last one brought.
	missing lookup
	fetched *cache.Entry
}

// decide is the whole decision. It never waits: it says what is missing instead.
func (e *Engine) decide(q *Question, f *facts, v *Verdict) need {
	v.reset(q, f.Config.MinTTL)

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
	v.judgeName(profile, verdict.Host(v.Host), v.Port)
	var missing need
	if v.Denied() {
		missing = e.answerAlias(q, f, v)
	} else {
		missing = e.answer(q, f, v.Host, v)
	}
	if v.Denied() && q.Type == dns.TypePTR {
		e.answerReverse(f, v)
	}
	if f.Config.Sandbox && v.Reason == verdict.DomainNotAllowed && v.Denied() {
		v.TTL = min(v.TTL, time.Second) // "dnsguard allow" may end this refusal at any moment.
	}
	return missing
}

// answer decides a question whose name is allowed, from the records of host. That
// is the name itself, or the host that has it as a CNAME target.
func (e *Engine) answer(q *Question, f *facts, host string, v *Verdict) need {
	switch {
	case answerSpecial(host, v):
		return nothing
	case v.Kind == ForRecords:
		return e.answerRecords(q, f, host, v)
	default:
		return e.answerAddresses(q, f, host, v)
	}
}

// lookup is a request to the cache.
type lookup struct {
	key  cache.Key
	want cache.Family
}

// lookUp sets v.Entry, or reports false if a resolution is needed.
func (e *Engine) lookUp(l lookup, f *facts, v *Verdict) bool {
	if f.fetched != nil && f.missing.key == l.key && (f.missing.want == l.want || l.want == cache.Either) {
		v.Entry, v.Cache = f.fetched, Miss
		return true
	}
	v.Entry, v.Cache = e.Store.Get(v.Client, l.key, l.want, f.now), Hit
	if v.Entry == nil || f.fetched != nil {
		v.Cache = Miss
	}
	if v.Entry == nil {
		f.missing, f.fetched = l, nil
	}
	return v.Entry != nil
}

// TryDecide is Decide if that need not wait, and otherwise reports false. It
// allocates nothing for a cached or denied name, and keeps no reference to q.Name
// beyond v.
func (e *Engine) TryDecide(q *Question, now time.Time, v *Verdict) bool {
	f := facts{Settings: e.Settings(), now: now}
	switch e.decide(q, &f, v) {
	case nothing:
		return true
	case resolution:
		if e.Store.Overloaded(q.Addr, f.missing.key) {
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
			f.fetched = e.Store.Resolve(q.Addr, f.missing.key, f.missing.want)
			ok = f.fetched != nil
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
