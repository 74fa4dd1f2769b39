package engine

import (
	"time"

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
	if v.Host, v.Port = target.Name(), target.Port; !target.Addr.IsValid() {
		return true
	}
	profile.JudgeLiteral(target.Addr, target.Port, &v.ruling)
	if v.adopt(); !v.Denied() {
		v.clean = append(v.clean[:0], target.Addr)
		v.Addrs = v.clean
	}
	return false
}

func basisOf(held *cache.Entry) grants.Basis {
	return grants.Basis{Host: verdict.Host(held.Host), Aliases: held.Aliases(), Addrs: held.Seen}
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
		switch profile.Screen(b.Host, addr, &s); {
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

// serve picks what the asker of one family is told about a host that passed screening.
func (e *Engine) serve(want cache.Family, now time.Time, v *Verdict) {
	held := v.Entry
	v4, v6 := held.Status(cache.IPv4), held.Status(cache.IPv6)
	switch {
	case len(v.clean) == 0 && (v4 == cache.NoSuchName || v6 == cache.NoSuchName):
		v.deny(verdict.NoSuchHost, v.Rule)
		return
	case len(v.clean) == 0:
		v.deny(failure(min(v4, v6)), v.Rule)
		return
	case want != cache.Either && held.Status(want).IsFailure():
		v.deny(failure(held.Status(want)), v.Rule)
		return
	}
	v.TTL = max(v.TTL, held.Expires.Sub(now).Round(time.Second))
	firstV6 := 0
	for firstV6 < len(v.clean) && v.clean[firstV6].Is4() {
		firstV6++
	}
	switch want {
	case cache.IPv4:
		v.Addrs = v.clean[:firstV6]
	case cache.IPv6:
		v.Addrs = v.clean[firstV6:]
	default:
		v.Addrs = v.clean
		return
	}
	if len(v.Addrs) > 0 {
		v.Chain = held.Chain(want)
	}
}

// failure returns the reason for a query that brought no address.
func failure(s cache.Status) verdict.Reason {
	switch s {
	case cache.Answered:
		return verdict.EmptyAnswer
	case cache.NoSuchName:
		return verdict.NoSuchHost
	case cache.TimedOut:
		return verdict.UpstreamTimeout
	default:
		return verdict.UpstreamError
	}
}
