// Package suggest turns the log of an observed run into allow rules.
package suggest

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The limits on distinct hosts. A rule could be wrong if any were forgotten, so past them there are no suggestions.
const (
	maxUnlisted = 200_000
	maxOthers   = 2_000_000
	// maxPorts is how many refused ports a comment names.
	maxPorts = 8
)

// Options narrow the lines that give rise to rules. Refusals count wherever and whenever they stand.
type Options struct {
	Since   time.Time
	Profile string // "" for all
}

// Host is a name that resolved although no rule names it.
type Host struct {
	Profile auditlog.Text
	Name    verdict.Host
	Count   uint64
	Refused verdict.Reason // if set, it gets no rule
	Ports   []uint16       // asked for and refused

	last int64 // when it was last unlisted, in milliseconds
}

type place struct {
	profile auditlog.Text
	name    verdict.Host
}

// collector holds whole names only for the hosts that may get a rule, and hashes for the rest.
type collector struct {
	Options
	seed     maphash.Seed
	unlisted map[place]*Host
	named    map[uint64]int64 // by place: when a rule last allowed it
	refused  map[uint64]uint8 // by name: an index into refusals
	ports    map[uint64][]uint16
}

// refusals are the reasons for which a host is never suggested.
var refusals = []verdict.Reason{verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.DomainDenied}

// Read returns the unlisted hosts of a log, by profile and then by domain.
func Read(in auditlog.Input, opts Options) ([]Host, error) {
	c := &collector{opts, maphash.MakeSeed(), map[place]*Host{}, map[uint64]int64{}, map[uint64]uint8{}, map[uint64][]uint16{}}
	if err := in.Entries(c.see); err != nil {
		return nil, err
	}
	var hosts []Host
	for at, h := range c.unlisted {
		if c.named[maphash.Comparable(c.seed, at)] > h.last {
			continue // It has been given a rule since.
		}
		name := maphash.String(c.seed, string(h.Name))
		if i, ok := c.refused[name]; ok {
			h.Refused = refusals[i]
		}
		h.Ports = c.ports[name]
		hosts = append(hosts, *h)
	}
	slices.SortFunc(hosts, func(a, b Host) int {
		if a.Profile != b.Profile {
			return strings.Compare(string(a.Profile), string(b.Profile))
		}
		return compareByDomain(string(a.Name), string(b.Name))
	})
	return hosts, nil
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

func (c *collector) see(e *auditlog.Entry) error {
	if e.Form == auditlog.Event {
		return nil
	}
	at := place{auditlog.Text(e.Profile), verdict.Host(e.Host)}
	switch refusal := slices.Index(refusals, e.Reason); {
	case refusal >= 0:
		c.refused[maphash.String(c.seed, e.Host)] = uint8(refusal)
	case e.Reason == verdict.PortNotAllowed:
		name := maphash.String(c.seed, e.Host)
		if i, known := slices.BinarySearch(c.ports[name], e.Port); !known && len(c.ports[name]) < maxPorts {
			c.ports[name] = slices.Insert(c.ports[name], i, e.Port)
		}
	case e.Outcome == verdict.Deny, e.Time.Before(c.Since), c.Profile != "" && c.Profile != e.Profile:
	case e.Outcome == verdict.WouldDeny, e.Outcome == verdict.Allow && e.Matched().Directive == verdict.RuleUnlisted:
		c.seeUnlisted(at, e)
	case e.Rule != "":
		hash := maphash.Comparable(c.seed, at)
		c.named[hash] = max(c.named[hash], e.Time.UnixMilli())
	}
	switch {
	case len(c.unlisted) > maxUnlisted:
		return fmt.Errorf(`over %d hosts have no rule, too many for an allowlist; narrow them with -since or -profile, and see "dnsguard audit report"`, maxUnlisted)
	case len(c.named)+len(c.refused)+2*len(c.ports) > maxOthers:
		return fmt.Errorf("the log names over %d hosts; give a shorter stretch of it", maxOthers)
	default:
		return nil
	}
}

func (c *collector) seeUnlisted(at place, e *auditlog.Entry) {
	h := c.unlisted[at]
	if h == nil {
		// A wildcard, a port or an address in a log is a stranger's text, never a rule.
		if _, err := policy.ParsePattern(e.Host); err != nil || !verdict.IsHost(e.Host) {
			return
		}
		h = &Host{Profile: auditlog.Keep(e.Profile), Name: verdict.Host(strings.Clone(e.Host))}
		c.unlisted[place{h.Profile, h.Name}] = h
	}
	h.Count += e.Count
	h.last = max(h.last, e.Time.UnixMilli())
}
