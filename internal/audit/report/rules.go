package report

import (
	"path/filepath"

	"github.com/dnsguard/dnsguard/internal/audit/scan"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Rule is a rule of the policy that a log is held against.
type Rule struct {
	verdict.Rule
	Profile string // "" at the top level
	List    bool   // it stands for all the deny rules in the file named by Pattern
}

// Unused is a rule that no line names.
type Unused struct {
	Profile scan.Text `json:"profile,omitempty"`
	Rule    scan.Text `json:"rule"`
}

// ruleKey leaves out where a rule stands, which changes with every edit above it.
type ruleKey struct {
	directive verdict.Directive
	pattern   string
	list      bool
}

func (r Rule) key() ruleKey {
	if r.List {
		return ruleKey{verdict.RuleDeny, filepath.Base(r.Pattern), true}
	}
	return ruleKey{r.Directive, r.Pattern, false}
}

type ruleSet struct {
	rules []Rule
	fired []bool
	byKey map[ruleKey][]int // indexes into rules
}

func newRuleSet(rules []Rule) *ruleSet {
	s := &ruleSet{rules: rules, fired: make([]bool, len(rules)), byKey: map[ruleKey][]int{}}
	for i, r := range rules {
		s.byKey[r.key()] = append(s.byKey[r.key()], i)
	}
	return s
}

func (s *ruleSet) see(e *scan.Entry) {
	if len(s.rules) == 0 {
		return
	}
	matched := e.Matched()
	s.fire(ruleKey{matched.Directive, matched.Pattern, false}, e.Profile)
	if matched.Directive == verdict.RuleDeny {
		s.fire(ruleKey{verdict.RuleDeny, filepath.Base(matched.File), true}, e.Profile)
	}
}

func (s *ruleSet) fire(key ruleKey, profile string) {
	for _, i := range s.byKey[key] {
		if p := s.rules[i].Profile; p == "" || p == profile {
			s.fired[i] = true
		}
	}
}

func (s *ruleSet) unused() []Unused {
	if s.rules == nil {
		return nil
	}
	unused := []Unused{}
	for i, r := range s.rules {
		if !s.fired[i] {
			unused = append(unused, Unused{scan.Text(r.Profile), scan.Text(r.String())})
		}
	}
	return unused
}
