package egress

import (
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Report is what guards make of one EgressPolicy.
type Report struct {
	Err      error    // why the whole object is not in force
	Profiles []string // those that the pods which it selects can have; "" for a guard without profiles
	Refused  []Refusal
}

// Refusal is a rule that one profile leaves out, wholly or in part.
type Refusal struct {
	Profile string
	policy.Refusal
}

// Review reports on all the EgressPolicies of a namespace, in their order.
func Review(p *policy.Policy, gateway *policy.Gateway, namespace *core.Namespace, policies []api.EgressPolicy) []Report {
	objects := make([]*Object, len(policies))
	for i := range policies {
		objects[i] = Read(&policies[i])
	}
	_, refused := Admit(objects)
	reports := make([]Report, len(objects))
	for i, o := range objects {
		report := &reports[i]
		if report.Err = refused[o]; report.Err != nil {
			continue
		}
		for _, profile := range profilesFor(p, namespace, o.Selector) {
			report.Profiles = append(report.Profiles, profile.Name)
			for _, refusal := range profile.Review(o.Request, gateway).Refused {
				report.Refused = append(report.Refused, Refusal{profile.Name, refusal})
			}
		}
	}
	return reports
}

// share is how many of the selected pods match a line.
type share uint8

const (
	none share = iota
	some
	all
)

// profilesFor returns the profiles that a pod which matches the selector can have.
func profilesFor(p *policy.Policy, namespace *core.Namespace, selector labels.Selector) (profiles []*policy.Profile) {
	if len(p.Spec.Profiles) == 0 {
		return p.Profiles
	}
	for i, spec := range p.Spec.Profiles {
		matching := all
		if len(spec.From) > 0 {
			matching = some
		}
		for _, line := range spec.Labels {
			matching = min(matching, shareOf(line, namespace, selector))
		}
		if matching != none {
			profiles = append(profiles, p.Profiles[i])
		}
		if matching == all {
			break
		}
	}
	return profiles
}

func shareOf(line policy.LabelMatch, namespace *core.Namespace, selector labels.Selector) share {
	if key, ok := strings.CutPrefix(line.Label, config.PodLabel); ok {
		return shareOfPods(key, line.Values, selector)
	}
	value := namespace.Name
	if key, ok := strings.CutPrefix(line.Label, config.PodNamespaceLabel); ok {
		value = namespace.Labels[key]
	} else if line.Label != config.PodNamespace {
		return some
	}
	if slices.Contains(line.Values, value) {
		return all
	}
	return none
}

// shareOfPods says how many of the selected pods have one of the values for a label.
func shareOfPods(key string, values []string, selector labels.Selector) share {
	requirements, _ := selector.Requirements()
	matching := some
	for _, r := range requirements {
		if r.Key() != key {
			continue
		}
		if !slices.ContainsFunc(values, func(v string) bool { return r.Matches(labels.Set{key: v}) || v == "" && r.Matches(labels.Set{}) }) {
			return none
		}
		listed := r.Operator() == selection.In || r.Operator() == selection.Equals
		if listed && !slices.ContainsFunc(r.ValuesUnsorted(), func(v string) bool { return !slices.Contains(values, v) }) {
			matching = all
		}
	}
	return matching
}
