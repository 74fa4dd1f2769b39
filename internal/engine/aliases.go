package engine

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const maxAliases = 1 << 16

// aliases remembers which allowed host led a profile to each CNAME target, since
// nslookup and caching resolvers go on to ask for the target itself. It is only a
// hint: the host is judged again, by the rules of the client that then asks.
type aliases struct{ sources *lru.Cache[alias, source] }

type alias struct{ profile, target string }

type source struct {
	host    string
	expires time.Time // when no client has the CNAME any more
}

func newAliases() aliases {
	sources, _ := lru.New[alias, source](maxAliases) // It fails only for a size under 1.
	return aliases{sources}
}

// note records the CNAME targets of an allowed answer.
func (a aliases) note(f *facts, v *Verdict) {
	for _, target := range v.Entry.Aliases() {
		key := alias{v.Profile, target}
		next := source{v.Entry.Host, v.Entry.Expires.Add(f.Config.MinTTL + ttlRounding)}
		// Of several hosts that lead to one target, keep the one that lasts longest.
		if old, ok := a.sources.Peek(key); !ok || old.expires.Before(next.expires) || old.host != next.host && !v.mayAsk(old.host) {
			a.sources.Add(key, next)
		}
	}
}

// mayAsk reports whether the rules that made v allow another name too.
func (v *Verdict) mayAsk(host string) bool {
	v.Rules.JudgeName(verdict.Host(host), 0, &v.other)
	return v.other.Outcome != verdict.Deny
}

// answerAlias answers a name that no rule allows, if it is a CNAME target of a host
// that the client may ask. Upstream is asked for that host, and so hears only allowed names.
func (e *Engine) answerAlias(q *Question, f *facts, v *Verdict) need {
	if v.Kind == ForVerdict || v.Kind == ForTarget || v.Reason == verdict.DomainDenied {
		return nothing
	}
	from, ok := e.aliases.sources.Peek(alias{v.Profile, v.Host})
	if !ok || f.now.After(from.expires) || !v.mayAsk(from.host) {
		return nothing
	}
	reason, rule := v.Reason, v.Rule
	v.judgeName(v.Rules, verdict.Host(from.host), 0)
	if q.Type == dns.TypeCNAME { // The host's own CNAME is not the target's.
		return nothing
	}
	missing := e.answer(q, f, from.host, v)
	if missing == resolution || v.Reason.Transient() {
		return missing
	}
	// The host may have moved on, and its new records are not the target's.
	moved := v.Entry != nil && !slices.Contains(v.Entry.Aliases(), v.Host) && (v.Kind == ForAddress || v.Records != nil)
	if moved || v.Denied() && v.Reason != verdict.NoSuchHost {
		v.Resolved, v.Entry, v.TTL = nil, nil, f.Config.MinTTL
		return v.deny(reason, rule)
	}
	if !slices.Contains(v.Chain, v.Host) && !v.Gateway {
		v.Addrs, v.SOA = nil, nil
	}
	v.Chain = cache.After(v.Chain, v.Host)
	return missing
}
