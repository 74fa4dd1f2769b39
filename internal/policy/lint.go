package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Warning is a line that loads, but probably does not do what its author meant.
type Warning struct {
	At   verdict.Origin
	Text string
}

// String returns "FILE:LINE: warning: TEXT".
func (w Warning) String() string { return w.At.String() + ": warning: " + w.Text }

// Lint finds the rules that can never matter, and wildcards that strangers can get under.
func (p *Policy) Lint() []Warning {
	// A shared line is at fault only if it is so in every profile that has it.
	type finding struct {
		text     string
		profiles int
	}
	findings := map[verdict.Rule]finding{}
	users := map[verdict.Origin]int{} // by line for a Corefile, by file for a list
	for _, profile := range p.Profiles {
		seen, lines := map[verdict.Rule]bool{}, map[verdict.Origin]bool{}
		profile.lint(lines, func(rule verdict.Rule, text string) {
			if text != "" && !seen[rule] {
				seen[rule] = true
				findings[rule] = finding{text, findings[rule].profiles + 1}
			}
		})
		for at := range lines {
			users[at]++
		}
	}
	warnings := p.Hazards()
	for _, list := range p.lists {
		warnings = append(warnings, list.Typos...)
	}
	for rule, f := range findings {
		if f.profiles >= users[rule.Origin]+users[verdict.Origin{File: rule.File}] {
			warnings = append(warnings, Warning{rule.Origin, fmt.Sprintf("%s %s %s", rule.Directive, rule.Pattern, f.text)})
		}
	}
	slices.SortFunc(warnings, compareWarnings)
	return warnings
}

func compareWarnings(a, b Warning) int {
	return cmp.Or(strings.Compare(a.At.File, b.At.File), a.At.Line-b.At.Line, strings.Compare(a.Text, b.Text))
}

// lint reports on each rule of the profile, and notes in lines where its rules stand.
func (p *Profile) lint(lines map[verdict.Origin]bool, report func(verdict.Rule, string)) {
	for _, set := range p.allow {
		for i := range set.rules {
			report(set.rules[i].rule(), p.lintAllow(&set.rules[i]))
		}
	}
	for _, g := range p.groups {
		for _, use := range g.Lists {
			lines[verdict.Origin{File: use.Path}] = true
		}
		for i := range g.Allow.rules {
			lines[g.Allow.rules[i].rule().Origin] = true
		}
		for _, rule := range g.Deny.rules {
			lines[rule.Origin] = true
			report(rule, p.lintDeny(rule))
		}
		for _, literal := range g.Literals {
			lines[literal.Rule.Origin] = true
			report(literal.Rule, p.lintRanges(literal.Prefix))
		}
	}
}

// sample returns a name that stands for a whole pattern: a rule matches it only if it covers all of the pattern's names.
func sample(reach Reach, host verdict.Host) verdict.Host {
	return verdict.Host(strings.Repeat("*.", int(reach%subtree))) + host
}

func (p *Profile) lintAllow(rule *allowRule) string {
	if rule.fromPreset {
		return "" // Its author cannot take one name out of a preset.
	}
	name := sample(rule.reach, rule.host())
	var other verdict.Rule
	if p.Denies(name, &other) {
		return fmt.Sprintf("is dead: %s wins over it", other)
	}
	if rule.reach == subtree {
		return ""
	}
	if rule.terms.private != nil {
		if text := p.lintRanges(rule.terms.private...); text != "" {
			return text
		}
	} else {
		ports := rule.portsOr(p.ports)
		for _, set := range p.allow {
			set.match(name, func(wider *allowRule) {
				// Of two rules that say the same, the later is the dead one.
				same := wider.reach == rule.reach && wider.host() == rule.host() && ports.Covers(wider.portsOr(p.ports))
				later := wider.terms.private == nil && cmp.Or(strings.Compare(wider.terms.file, rule.terms.file), cmp.Compare(wider.line, rule.line)) >= 0 && !wider.fromPreset
				if wider != rule && wider.portsOr(p.ports).Covers(ports) && (!same || !later) {
					other = wider.rule()
				}
			})
		}
		if other.Directive != "" {
			return fmt.Sprintf("is dead: %s already covers it", other)
		}
	}
	if rule.names().OpenToAnyone() {
		return "is open to strangers, since anyone can get a name there: list the exact names instead"
	}
	return ""
}

func (p *Profile) lintDeny(rule verdict.Rule) string {
	pattern, _ := parseName(rule.Pattern)
	for _, g := range p.groups {
		// A sibling of the name is covered only by a wider rule; the name itself also by a repeat.
		for _, name := range []verdict.Host{sample(OneLabel, pattern.Host.Parent()), sample(pattern.Reach, pattern.Host)} {
			var other verdict.Rule
			if g.Deny.match(name, &other) && other != rule && (other.Pattern != rule.Pattern || other.Line < rule.Line) {
				return fmt.Sprintf("is dead: %s already covers it", other)
			}
		}
	}
	return ""
}

// lintRanges says so if deny_cidr closes all of the ranges that a rule opens.
func (p *Profile) lintRanges(prefixes ...netip.Prefix) (text string) {
	for _, prefix := range prefixes {
		text = ""
		for _, table := range p.denyCIDR {
			if _, rule, ok := table.LookupPrefix(prefix); ok {
				text = fmt.Sprintf("is dead: %s wins over it", rule)
			}
		}
		for _, list := range p.denyRanges {
			var rule verdict.Rule
			if list.matchRange(prefix, &rule) {
				text = fmt.Sprintf("is dead: %s wins over it", rule)
			}
		}
		if text == "" {
			break
		}
	}
	return text
}

// Hazards is the part of Lint that is quick for any size of list, and whose
// findings leave clients with more than was meant. A server logs it when it loads a policy.
func (p *Policy) Hazards() []Warning {
	warnings := p.lintProfiles()
	for _, g := range p.Spec.Groups() {
		for _, use := range g.Lists {
			if use.Deny && !p.lists[use.ListFile].NamesHosts() {
				warnings = append(warnings, Warning{use.At, "deny_file " + use.Path + " names no host: did its download fail?"})
			}
		}
	}
	return warnings
}

// lintProfiles finds the profiles whose clients an earlier profile takes.
func (p *Policy) lintProfiles() (warnings []Warning) {
	reached := map[profileID]bool{}
	for _, ids := range p.matcher.candidates.All() {
		for i, id := range ids {
			own := p.Spec.Profiles[id-1]
			reached[id] = reached[id] || !slices.ContainsFunc(ids[:i], func(earlier profileID) bool {
				return labelsCover(p.Spec.Profiles[earlier-1].Labels, own.Labels)
			})
		}
	}
	for i, profile := range p.Spec.Profiles {
		if !reached[profileID(i+1)] {
			warnings = append(warnings, Warning{profile.At, fmt.Sprintf(
				"profile %s is dead: no client gets to it, since all its from lines must match and the first matching profile wins", profile.Name)})
		}
	}
	return warnings
}

// labelsCover reports whether every client that matches the narrow lines matches the wide ones.
func labelsCover(wide, narrow []LabelMatch) bool {
	return !slices.ContainsFunc(wide, func(w LabelMatch) bool {
		return !slices.ContainsFunc(narrow, func(n LabelMatch) bool {
			return n.Label == w.Label && !slices.ContainsFunc(n.Values, func(v string) bool { return !slices.Contains(w.Values, v) })
		})
	})
}
