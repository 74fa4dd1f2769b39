package policy

import "github.com/dnsguard/dnsguard/internal/verdict"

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
	s.insert(p, len(s.rules))
}

func (s *DenySet) insert(p Pattern, number int) {
	value := uint32(number) << 1
	if p.Reach != Exact {
		value |= belowOnly
	}
	if old := s.index.place(p.Host); *old == 0 || *old&belowOnly > value&belowOnly {
		*old = value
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
