package egress

import (
	core "k8s.io/api/core/v1"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Report is what guards make of one EgressPolicy.
type Report struct {
	Invalid  error // why it selects no pod
	Standing Standing
	Err      error    // why it is not InForce
	Profiles []string // those that the pods which it selects can have; "" for a guard without profiles
	Refused  []Refusal
}

// Refusal is a rule that one profile leaves out, wholly or in part.
type Refusal struct {
	Profile string
	policy.Refusal
}

// Review reports on all the EgressPolicies of a namespace, by name.
func Review(p *policy.Policy, gateway *policy.Gateway, namespace *core.Namespace, policies []api.EgressPolicy) map[string]Report {
	objects := make([]*Object, len(policies))
	for i := range policies {
		objects[i] = Read(&policies[i])
	}
	reports := map[string]Report{}
	older := map[*policy.Profile][]reviewed{}
	for _, a := range Admit(objects) {
		report := Report{Invalid: a.invalid, Standing: a.Standing, Err: a.Err}
		for _, profile := range profilesFor(p, namespace, a.Selector) {
			r := reviewed{a.Object, profile.Review(a.Rules(), gateway)}
			report.Profiles = append(report.Profiles, profile.Name)
			for _, refusal := range append(r.Refused, r.lostTo(older[profile])...) {
				report.Refused = append(report.Refused, Refusal{profile.Name, refusal})
			}
			if a.Standing == InForce {
				older[profile] = append(older[profile], r)
			}
		}
		reports[a.Name] = report
	}
	return reports
}

// reviewed is an object under one profile.
type reviewed struct {
	*Object
	*policy.Extension
}

// lostTo returns the rules that lose a port of the gateway to the first older object which can select the same pod.
func (r reviewed) lostTo(older []reviewed) []policy.Refusal {
	for _, o := range older {
		if lost := r.LostTo(o.Extension); lost != nil && overlap(r.Selector, o.Selector) {
			return lost
		}
	}
	return nil
}
