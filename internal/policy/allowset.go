package policy

import (
	"net/netip"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// AllowSet is the allow and allow_private rules of one list file, or of one group of Corefile lines.
type AllowSet struct {
	index index // the first rule on each host, counted from 1
	rules []allowRule
	// private has the places in rules of the allow_private ones.
	private []int
}

// allowRule is small, since a list may hold millions.
type allowRule struct {
	text  string // the Pattern as printed, and then the private ranges
	terms *terms
	line  uint32
	next  uint32 // the next rule on the same host, counted from 1
	reach Reach
	size  uint8 // of the host in text

	fromPreset bool
}

// terms is what neighbouring rules share.
type terms struct {
	file    string
	ports   verdict.Ports
	private []netip.Prefix
}

func (r *allowRule) host() verdict.Host {
	return verdict.Host(r.text[len(wildcards[r.reach]):][:r.size])
}

// names returns the rule's pattern, without its ports.
func (r *allowRule) names() Pattern { return Pattern{Reach: r.reach, Host: r.host()} }

func (r *allowRule) rule() verdict.Rule {
	directive := verdict.RuleAllow
	if r.reach == subtree {
		directive = verdict.RuleAllowService
	} else if r.terms.private != nil {
		directive = verdict.RuleAllowPrivate
	}
	return verdict.Rule{Directive: directive, Pattern: r.text, Origin: verdict.Origin{File: r.terms.file, Line: int(r.line)}}
}

// portsOr returns the rule's ports, or usual if it names none.
func (r *allowRule) portsOr(usual verdict.Ports) verdict.Ports {
	if r.terms.ports == nil {
		return usual
	}
	return r.terms.ports
}

// Add adds a rule. With private ranges it is an allow_private rule.
func (s *AllowSet) Add(p Pattern, private []netip.Prefix, at verdict.Origin) {
	rule := allowRule{text: strings.Clone(p.String()), line: uint32(at.Line), reach: p.Reach, size: uint8(len(p.Host)), fromPreset: p.FromPreset}
	if p.Reach != subtree {
		for _, prefix := range private {
			rule.text += " " + prefix.String()
		}
	}
	if n := len(s.rules); n > 0 && p.Ports == nil && private == nil {
		if last := s.rules[n-1].terms; last.file == at.File && last.ports == nil && last.private == nil {
			rule.terms = last
		}
	}
	if rule.terms == nil {
		rule.terms = &terms{at.File, p.Ports, private}
	}
	if private != nil {
		s.private = append(s.private, len(s.rules))
	}
	s.rules = append(s.rules, rule)
	link := s.index.place(keyOf(p.Host))
	for ; *link != 0; link = &s.rules[*link-1].next {
		if s.rules[*link-1].text == rule.text {
			return // A repeat is kept for Lint, but costs lookups nothing.
		}
	}
	*link = uint32(len(s.rules))
}

// Len returns the number of rules.
func (s *AllowSet) Len() int { return len(s.rules) }

// match calls visit with each rule that matches host, the narrowest first.
func (s *AllowSet) match(host verdict.Host, visit func(*allowRule)) {
	s.index.walk(host, func(name verdict.Host, labels int, next uint32) bool {
		for next != 0 {
			rule := &s.rules[next-1]
			if rule.reach.matches(labels) && rule.host() == name {
				visit(rule)
			}
			next = rule.next
		}
		return true
	})
}
