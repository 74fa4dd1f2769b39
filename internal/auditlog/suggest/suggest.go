// Package suggest turns the decisions of an observed run into the rules that would allow it.
package suggest

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// A rule could be wrong if a host were forgotten, so past these two limits there are no suggestions.
	maxWanted = 200_000
	maxOthers = 2_000_000
	// maxBlocked bounds the hosts that can only end in a comment. The rest are left out.
	maxBlocked = 10_000
)

// Options choose the decisions that give rise to rules.
type Options struct {
	auditlog.Filter      // A refusal for an address or by a deny rule counts even if this leaves it out.
	Denied          bool // also the names that an allowlist refused
	ByNamespace     bool // group by the namespace of agent_id, and not by profile
}

// Result is the suggestions, sorted by group and then by domain.
type Result struct {
	Suggestions []Suggestion
	Truncated   bool // there were more blocked hosts than it lists
}

// place is a host as one group of clients saw it, on one port or, for 0, on any.
type place struct {
	group, name auditlog.Text
	port        uint16
}

// Collector gathers decisions. It holds whole names only for the hosts that
// may get a suggestion, and hashes for the rest.
type Collector struct {
	opts Options
	seed maphash.Seed

	mu              sync.Mutex
	hosts           map[place]*host
	wanted, blocked int              // the hosts that count against maxWanted, and maxBlocked
	named           map[uint64]int64 // by place: when a rule last allowed it
	barred          map[uint64]uint8 // by name: an index into bars
	err             error
}

// NewCollector returns a collector that has seen nothing.
func NewCollector(opts Options) *Collector {
	return &Collector{opts: opts, seed: maphash.MakeSeed(), hosts: map[place]*host{}, named: map[uint64]int64{}, barred: map[uint64]uint8{}}
}

// Read returns the suggestions for a log.
func Read(in auditlog.Input, opts Options) (Result, error) {
	c := NewCollector(opts)
	if err := in.Entries(c.see); err != nil {
		return Result{}, err
	}
	return c.Result()
}

// Add notes a decision, and keeps nothing of d. Any goroutine may call it.
func (c *Collector) Add(d *verdict.Decision, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = c.see(auditlog.EntryOf(d, now))
	}
}

// Result returns the suggestions so far. It fails if there were too many hosts for an allowlist.
func (c *Collector) Result() (Result, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return Result{}, c.err
	}
	r := Result{Truncated: c.blocked > maxBlocked}
	for at, seen := range c.hosts {
		h := c.withoutAllowed(at, *seen)
		if i, ok := c.barred[maphash.String(c.seed, string(at.name))]; ok {
			h.barred = bars[i]
		}
		if h.needsRule() && !c.isSearchNoise(at, &h) {
			s := h.suggestion(at.name)
			s.Group = at.group
			if s.Directive == verdict.RuleAllow || h.blocked > 0 || h.barred != "" {
				r.Suggestions = append(r.Suggestions, s)
			}
		}
	}
	slices.SortFunc(r.Suggestions, func(a, b Suggestion) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), compareByDomain(string(a.Host), string(b.Host)))
	})
	return r, nil
}

// withoutAllowed takes out of h what a rule has allowed since.
func (c *Collector) withoutAllowed(at place, h host) host {
	if c.named[maphash.Comparable(c.seed, at)] > h.unnamedAt {
		h.unnamed = false
	}
	h.ports = slices.DeleteFunc(slices.Clone(h.ports), func(p port) bool {
		return c.named[maphash.Comparable(c.seed, place{at.group, at.name, p.number})] > p.at
	})
	return h
}

// isSearchNoise reports whether a refused Service is only a stub resolver's try at a
// name that went on to resolve, as example.com.svc.cluster.local is for example.com.
func (c *Collector) isSearchNoise(at place, h *host) bool {
	bare, _, isService := strings.Cut(string(at.name), ".svc.")
	if h.reason != verdict.SearchSuffix || !isService {
		return false
	}
	at.name = auditlog.Text(bare)
	return c.named[maphash.Comparable(c.seed, at)] != 0 || c.hosts[at] != nil && c.hosts[at].resolved
}

// compareByDomain compares names from their last label on.
func compareByDomain(a, b string) int {
	for {
		i, j := strings.LastIndexByte(a, '.'), strings.LastIndexByte(b, '.')
		if order := strings.Compare(a[i+1:], b[j+1:]); order != 0 {
			return order
		}
		if i < 0 || j < 0 {
			return i - j
		}
		a, b = a[:i], b[:j]
	}
}

func (c *Collector) see(e *auditlog.Entry) error {
	if !e.IsDecision() || e.Failed() {
		return nil
	}
	at := place{group: c.groupOf(e), name: auditlog.Text(cmp.Or(e.Host, e.Address))}
	if bar := slices.Index(bars, e.Reason); bar >= 0 {
		c.barred[maphash.String(c.seed, string(at.name))] = uint8(bar)
	}
	refusedName := e.Outcome == verdict.Deny && e.Reason == verdict.DomainNotAllowed
	switch {
	case !c.opts.Match(e), at.name == "", len(at.group)+len(at.name) > 2*auditlog.MaxTextLen, refusedName && !c.opts.Denied:
	case e.Outcome == verdict.Allow && e.Matched().Directive != verdict.RuleUnlisted:
		// An EgressPolicy allows a host only to the pods that it selects, and not to their whole profile.
		if e.Rule != "" && (c.opts.ByNamespace || !strings.HasPrefix(e.Matched().File, api.Kind+"/")) {
			c.seeNamed(at, e.Time)
			at.port = e.Port
			c.seeNamed(at, e.Time)
		}
	default:
		if h := c.host(at, wantsRule(e)); h != nil {
			h.see(e)
		}
	}
	switch {
	case c.wanted > maxWanted:
		return fmt.Errorf(`over %d hosts have no rule, too many for an allowlist; narrow them with -since, -agent or -profile, and see "dnsguard audit report"`, maxWanted)
	case len(c.named)+len(c.barred) > maxOthers:
		return fmt.Errorf("the log names over %d hosts; give a shorter stretch of it", maxOthers)
	default:
		return nil
	}
}

func (c *Collector) groupOf(e *auditlog.Entry) auditlog.Text {
	if !c.opts.ByNamespace {
		return auditlog.Text(e.Profile)
	}
	if namespace, _, ok := strings.Cut(e.Agent, "/"); ok && isNamespace(namespace) {
		return auditlog.Text(namespace)
	}
	return ""
}

func (c *Collector) seeNamed(at place, when time.Time) {
	hash := maphash.Comparable(c.seed, at)
	c.named[hash] = max(c.named[hash], when.UnixNano())
}

// host returns the record of a place, or nil if it can only end in a comment and there are too many such.
func (c *Collector) host(at place, wanted bool) *host {
	h := c.hosts[at]
	if h != nil {
		return h
	}
	if wanted {
		c.wanted++
	} else {
		c.blocked++
		if c.blocked > maxBlocked {
			return nil
		}
	}
	h = new(host)
	c.hosts[place{group: auditlog.Text(strings.Clone(string(at.group))), name: auditlog.Text(strings.Clone(string(at.name)))}] = h
	return h
}
