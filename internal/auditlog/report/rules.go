package report

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Rules are the rules that bind each profile, by its name. A deny list is one rule with no Pattern.
type Rules map[string][]verdict.Rule

// Unused is a rule that no line names.
type Unused struct {
	Profile auditlog.Text `json:"profile,omitempty"` // set if the rule binds just one
	Rule    auditlog.Text `json:"rule"`
}

// ruleKey leaves out where a rule stands, which changes with every edit above it.
type ruleKey struct {
	directive verdict.Directive
	pattern   string
	list      string // a deny list's name, without the directory, which differs from machine to machine
}

type rule struct {
	verdict.Rule
	profiles []string
	fired    bool
}

// ruleSet is nil if there are no rules to hold the log against.
type ruleSet map[ruleKey][]*rule

func newRuleSet(rules Rules) ruleSet {
	if rules == nil {
		return nil
	}
	s := ruleSet{}
	for profile, list := range rules {
		for _, r := range list {
			key := ruleKey{directive: r.Directive, pattern: r.Pattern}
			if r.Pattern == "" {
				key.list = filepath.Base(r.File)
			}
			i := slices.IndexFunc(s[key], func(known *rule) bool { return known.Rule == r })
			if i < 0 {
				i, s[key] = len(s[key]), append(s[key], &rule{Rule: r})
			}
			s[key][i].profiles = append(s[key][i].profiles, profile)
		}
	}
	return s
}

func (s ruleSet) see(e *auditlog.Entry) {
	if len(s) == 0 {
		return
	}
	matched := e.Matched()
	fire(s[ruleKey{directive: matched.Directive, pattern: matched.Pattern}], matched.File, e.Profile)
	if matched.Directive == verdict.RuleDeny || matched.Directive == verdict.RuleDenyCIDR {
		fire(s[ruleKey{directive: verdict.RuleDeny, list: filepath.Base(matched.File)}], matched.File, e.Profile)
	}
}

// fire marks those of the like rules that bind profile: only the ones in file, if there are any.
func fire(alike []*rule, file, profile string) {
	inFile := slices.ContainsFunc(alike, func(r *rule) bool { return r.File == file })
	for _, r := range alike {
		r.fired = r.fired || (!inFile || r.File == file) && slices.Contains(r.profiles, profile)
	}
}

func (s ruleSet) unused() []Unused {
	if s == nil {
		return nil
	}
	var idle []*rule
	for _, alike := range s {
		idle = append(idle, slices.DeleteFunc(alike, func(r *rule) bool { return r.fired })...)
	}
	slices.SortFunc(idle, func(a, b *rule) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Pattern, b.Pattern))
	})
	unused := make([]Unused, len(idle))
	for i, r := range idle {
		unused[i].Rule = auditlog.Text(r.String())
		if r.Pattern == "" {
			unused[i].Rule = auditlog.Text("deny_file " + r.File)
		}
		if len(r.profiles) == 1 {
			unused[i].Profile = auditlog.Text(r.profiles[0])
		}
	}
	return unused
}
