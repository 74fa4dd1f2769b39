package engine

import (
	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// judgeTarget takes the target of a verdict query or of Judge, and reports whether
// it is a host that is still to be judged. A bare address it judges itself.
func judgeTarget(q *Question, profile *policy.Profile, v *Verdict) (isHost bool) {
	var target verdict.Target
	var err error
	if v.Kind == ForTarget {
		target = q.target
	} else {
		target, err = verdict.ParseTarget(v.Host)
	}
	if err != nil {
		v.deny(verdict.DomainNotAllowed, verdict.Rule{})
		return false
	}
	v.Host, v.Port = target.Name(), target.Port
	if !target.Addr.IsValid() {
		return true
	}
	profile.JudgeLiteral(target.Addr, target.Port, &v.ruling)
	v.adopt()
	if !v.Denied() {
		v.clean = append(v.clean[:0], target.Addr)
		v.Addrs = v.clean
	}
	return false
}

func basisOf(entry *cache.Entry) grants.Basis {
	return grants.Basis{Host: verdict.Host(entry.Host), Aliases: entry.Aliases(), Addrs: entry.Seen}
}

// screen judges every alias and every address. Of the first own addresses, which
// are the host's, it leaves those that passed in v.clean.
func screen(profile *policy.Profile, b grants.Basis, own int, v *Verdict) {
	v.Resolved = b.Addrs
	for _, name := range b.Aliases {
		if deniesAlias(profile, name, v) {
			return
		} else if !verdict.IsHost(name) {
			v.deny(verdict.DomainNotAllowed, verdict.Rule{})
			return
		}
	}
	var s, denied policy.Screening
	v.clean, v.private = v.clean[:0], false
	for i, addr := range b.Addrs {
		profile.ScreenAnswer(b.Host, len(b.Aliases) > 0, addr, &s)
		switch {
		case s.Reason != "" && denied.Reason == "":
			denied = s
		case s.Reason == "" && i < own:
			v.clean = append(v.clean, addr)
			if s.Range != nil {
				v.private = true
				v.Rule = s.Rule // Of the rules that allow the name, allow_private is the one to show.
			}
		}
	}
	switch {
	case denied.Reason == "":
	case profile.Action == policy.Strip && len(v.clean) > 0:
		v.strip(&denied)
	default:
		v.deny(denied.Reason, denied.Rule)
	}
}

func deniesAlias(profile *policy.Profile, name string, v *Verdict) bool {
	var rule verdict.Rule
	if !profile.Denies(verdict.Host(name), &rule) {
		return false
	}
	v.deny(verdict.DomainDenied, rule)
	return true
}

// rejudge judges records that were given out before, as if their host were asked again.
func rejudge(profile *policy.Profile, b grants.Basis, own int, v *Verdict) {
	v.judgeName(profile, b.Host, 0)
	if !v.Denied() {
		screen(profile, b, own, v)
	}
}

// failure returns the reason for a query that brought no address.
func failure(s cache.Status) verdict.Reason {
	switch s {
	case cache.Answered:
		return verdict.EmptyAnswer
	case cache.NoSuchName:
		return verdict.NoSuchHost
	case cache.Overloaded:
		return verdict.Overloaded
	case cache.TimedOut, cache.Pending:
		return verdict.UpstreamTimeout
	default:
		return verdict.UpstreamError
	}
}
