package policy

import (
	"math"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Widening is what "dnsguard run" adds to a policy. Deny rules and the screening of addresses still hold.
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
			profile.added = append(profile.added, w.Added)
		}
	}
	return p
}

var allPorts = verdict.Ports{{First: 1, Last: math.MaxUint16}}

// learn opens all ports of a name that has been judged. A name that may have private addresses keeps its own.
func (p *Profile) learn(host verdict.Host, r *Ruling) {
	private := false
	for _, set := range p.allow {
		set.match(host, func(rule *allowRule) { private = private || rule.terms.private != nil })
	}
	if private || r.Reason == verdict.SearchSuffix {
		return
	}
	r.Ports = r.Ports.Add(allPorts)
	if r.Outcome == verdict.Deny {
		r.Outcome = verdict.WouldDeny
	}
}
