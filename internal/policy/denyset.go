package policy

import (
	"net/netip"
	"runtime"
	"slices"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// DenySet is the deny rules of one list file, or of one group of Corefile lines.
// A rule covers its name and all below it; with a wildcard, only those below.
type DenySet struct {
	index index // number<<1 | belowOnly, where number is a line of file or counts rules from 1
	file  string
	rules []verdict.Rule // Corefile lines only: a list keeps no text

	// Only a list has these.
	partial map[verdict.Host][]partialDenial
	ranges  cidr.Table[uint32] // the line of each
}

const belowOnly = 1

// partialDenial is a list's rule that leaves out some names, and all below those.
type partialDenial struct {
	line      int
	belowOnly bool
	except    []verdict.Host
}

// Add adds a rule from a Corefile.
func (s *DenySet) Add(p Pattern, at verdict.Origin) {
	s.rules = append(s.rules, verdict.Rule{Directive: verdict.RuleDeny, Pattern: p.String(), Origin: at})
	s.insert(denialOf(p, len(s.rules)))
}

// denial is a rule on its way into the index.
type denial struct {
	key
	value uint32
}

func denialOf(p Pattern, number int) denial {
	d := denial{keyOf(p.Host), uint32(number) << 1}
	if p.Reach != Exact {
		d.value |= belowOnly
	}
	return d
}

func (s *DenySet) insert(d denial) {
	if old := s.index.place(d.key); *old == 0 || *old&belowOnly > d.value&belowOnly {
		*old = d.value
	}
}

// insertAll is twice as fast as insert in a large index: it first reads each
// one's slot, with no branch between, so that the processor fetches them side by side.
func (s *DenySet) insertAll(batch []denial) {
	var read uint32
	for _, d := range batch {
		read |= s.index.slots[s.index.home(d.hash)].lo
	}
	runtime.KeepAlive(read)
	for _, d := range batch {
		s.insert(d)
	}
}

// Len returns the number of distinct names and ranges.
func (s *DenySet) Len() int { return s.index.used + len(s.partial) + s.ranges.Size() }

// match finds the narrowest rule that covers host.
func (s *DenySet) match(host verdict.Host, rule *verdict.Rule) (found bool) {
	s.index.walk(host, func(name verdict.Host, labels int, value uint32) bool {
		if labels == 0 && value&belowOnly != 0 {
			return true
		}
		if number := int(value >> 1); s.rules != nil {
			*rule = s.rules[number-1]
		} else {
			*rule = s.listedName(name, value&belowOnly != 0, number)
		}
		found = true
		return false
	})
	return found || s.partial != nil && s.matchPartial(host, rule)
}

func (s *DenySet) listed(directive verdict.Directive, pattern string, line int) verdict.Rule {
	return verdict.Rule{Directive: directive, Pattern: pattern, Origin: verdict.Origin{File: s.file, Line: line}}
}

func (s *DenySet) listedName(name verdict.Host, below bool, line int) verdict.Rule {
	p := Pattern{Host: name}
	if below {
		p.Reach = AnyDepth
	}
	return s.listed(verdict.RuleDeny, p.String(), line)
}

func (s *DenySet) matchPartial(host verdict.Host, rule *verdict.Rule) bool {
	leavesOut := func(name verdict.Host) bool { return host == name || host.Under(name) }
	for name := host; name != ""; name = name.Parent() {
		for _, d := range s.partial[name] {
			if (name != host || !d.belowOnly) && !slices.ContainsFunc(d.except, leavesOut) {
				*rule = s.listedName(name, d.belowOnly, d.line)
				return true
			}
		}
	}
	return false
}

// matchRange finds the narrowest range of a list that holds all of prefix.
func (s *DenySet) matchRange(prefix netip.Prefix, rule *verdict.Rule) bool {
	found, line, ok := s.ranges.LookupPrefix(prefix)
	if ok {
		*rule = s.listed(verdict.RuleDenyCIDR, found.String(), int(line))
	}
	return ok
}
