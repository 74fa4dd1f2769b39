package policy

import (
	"runtime"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// DenySet is the deny rules of one list file, or of one group of Corefile lines.
// A rule covers its name and all below it; with a wildcard, only those below.
type DenySet struct {
	index index // number<<1 | belowOnly, where number is a line of file or counts rules from 1
	file  string
	rules []verdict.Rule // Corefile lines only: a list keeps no text
}

const belowOnly = 1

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

// Len returns the number of distinct names.
func (s *DenySet) Len() int { return s.index.used }

// match finds the narrowest rule that covers host.
func (s *DenySet) match(host verdict.Host, rule *verdict.Rule) (found bool) {
	s.index.walk(host, func(name verdict.Host, labels int, value uint32) bool {
		if labels == 0 && value&belowOnly != 0 {
			return true
		}
		if number := int(value >> 1); s.rules != nil {
			*rule = s.rules[number-1]
		} else {
			*rule = verdict.Rule{Directive: verdict.RuleDeny, Pattern: string(name), Origin: verdict.Origin{File: s.file, Line: number}}
		}
		found = true
		return false
	})
	return found
}
