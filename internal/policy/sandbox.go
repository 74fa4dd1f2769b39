package policy

import (
	"fmt"
	"math"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Widening is what "dnsguard run" adds to a policy. Deny rules and the screening of addresses still hold,
// and a name that may have private addresses keeps its own ports.
type Widening struct {
	// Added are further allow rules. They take no port from any name, and turn no open policy into an allowlist.
	Added *AllowSet
	// Learning lets through, as WouldDeny, each name and port that only lacks an allow rule.
	Learning bool
}

// Widen applies w to every profile of a policy that is not in use yet, and returns the policy.
func (p *Policy) Widen(w Widening) *Policy {
	for _, profile := range p.Profiles {
		profile.learning = w.Learning
		if w.Added != nil {
			profile.added, profile.widened = append(profile.added, w.Added), true
		}
	}
	return p
}

// Sample returns a name that a rule matches only if it covers all of the pattern's names.
func (p Pattern) Sample() verdict.Host { return sample(p.Reach, p.Host) }

// CheckWidening returns the reason why a Widening with this pattern would leave it closed, or nil.
func (p *Profile) CheckWidening(pattern Pattern) error {
	name := pattern.Sample()
	var deny verdict.Rule
	if p.Denies(name, &deny) {
		return fmt.Errorf("%s wins over every allow rule", deny)
	}
	private := p.privateRule(name)
	if private == nil {
		return nil
	}
	wanted := p.portsOf(pattern)
	for _, set := range p.allow {
		set.match(name, func(rule *allowRule) { wanted = without(wanted, rule.portsOr(p.ports)) })
	}
	if len(wanted) > 0 {
		return fmt.Errorf("%s gives it private addresses, whose ports are set at the start: add port %s to that rule and run again", private.rule(), wanted)
	}
	return nil
}

// privateRule returns a rule that lets host have private addresses, or nil.
func (p *Profile) privateRule(host verdict.Host) (found *allowRule) {
	for _, set := range p.allow {
		set.match(host, func(rule *allowRule) {
			if found == nil && rule.terms.private != nil {
				found = rule
			}
		})
	}
	return found
}

var allPorts = verdict.Ports{{First: 1, Last: math.MaxUint16}}

// learn opens all ports of a name that has been judged.
func (p *Profile) learn(host verdict.Host, r *Ruling) {
	if p.privateRule(host) != nil || r.Reason == verdict.SearchSuffix {
		return
	}
	r.Ports = r.Ports.Add(allPorts)
	if r.Outcome == verdict.Deny {
		r.Outcome = verdict.WouldDeny
	}
}
