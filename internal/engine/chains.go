package engine

import (
	"slices"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// maxLinks bounds chains. A link is needed only for the moment in which
// nslookup follows an answer up, and each answer puts its own links back.
const maxLinks = 1 << 16

// chains remembers which allowed host led each profile to a CNAME target.
type chains struct {
	mu    sync.RWMutex
	links map[link]source
}

type link struct {
	profile string
	target  string
}

type source struct {
	host    string
	expires time.Time
	edition uint64 // of the policy that allowed host
}

func (c *chains) find(l link) source {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.links[l]
}

// note records the CNAME targets of an allowed answer.
func (c *chains) note(profile string, edition uint64, held *cache.Entry) {
	for _, target := range held.Aliases() {
		// Of several hosts that lead to one target, keep the one held longest.
		l := link{profile, target}
		if old := c.find(l); old.edition != edition || old.expires.Before(held.Expires) {
			c.put(l, source{held.Host, held.Expires, edition})
		}
	}
}

func (c *chains) put(l link, s source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.links == nil {
		c.links = map[link]source{}
	}
	if len(c.links) >= maxLinks {
		for random := range c.links {
			delete(c.links, random)
			break
		}
	}
	c.links[l] = s
}

// answerFromChain turns the denial of a name that no rule allows into an answer,
// if the name is a CNAME target of a host that this profile was given and may
// still have. Upstream hears nothing, and the fence opens no further.
func (e *Engine) answerFromChain(q *Question, f *facts, profile *policy.Profile, v *Verdict) {
	if v.Kind == ForVerdict || v.Kind == ForTarget || v.Reason == verdict.DomainDenied {
		return
	}
	from := e.chains.find(link{profile.Name, v.Host})
	if from.host == "" {
		return
	}
	held := e.Store.Current(from.host, f.now)
	if held == nil || !slices.Contains(held.Aliases(), v.Host) {
		return
	}
	reason, rule := v.Reason, v.Rule
	if rejudge(profile, basisOf(held), held.Served(), v); v.Denied() || len(v.clean) == 0 {
		v.Resolved = nil
		v.deny(reason, rule)
		return
	}
	if v.Entry = held; v.Kind == ForAddress {
		e.serve(q.family(), f.now, v)
		at := slices.Index(v.Chain, v.Host)
		if v.Chain = v.Chain[at+1:]; at < 0 {
			v.Chain, v.Addrs = nil, nil
		}
	}
}

// rejudge judges records that were given out before, as if their host were asked again.
func rejudge(profile *policy.Profile, b grants.Basis, own int, v *Verdict) {
	profile.JudgeName(b.Host, 0, &v.ruling)
	if v.adopt(); !v.Denied() {
		screen(profile, b, own, v)
	}
}
