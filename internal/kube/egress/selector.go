package egress

import (
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// share is how many of the selected pods match a line.
type share uint8

const (
	none share = iota
	some
	all
)

// profilesFor returns the profiles that a pod which matches the selector can have.
func profilesFor(p *policy.Policy, namespace *core.Namespace, selector labels.Selector) (profiles []*policy.Profile) {
	if _, selects := selector.Requirements(); !selects {
		return nil
	}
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
		if isList(r) && !slices.ContainsFunc(r.ValuesUnsorted(), func(v string) bool { return !slices.Contains(values, v) }) {
			matching = all
		}
	}
	return matching
}

// overlap reports whether some pod could match both selectors.
func overlap(a, b labels.Selector) bool {
	first, _ := a.Requirements()
	second, _ := b.Requirements()
	byKey := map[string]labels.Requirements{}
	for _, r := range slices.Concat(first, second) {
		byKey[r.Key()] = append(byKey[r.Key()], r)
	}
	for key, requirements := range byKey {
		// A pod lacks the label, has a value that no selector can name, or has one that each list holds.
		values := []string{" "}
		if at := slices.IndexFunc(requirements, isList); at >= 0 {
			values = requirements[at].ValuesUnsorted()
		}
		both := labels.NewSelector().Add(requirements...)
		if !both.Matches(labels.Set{}) && !slices.ContainsFunc(values, func(v string) bool { return both.Matches(labels.Set{key: v}) }) {
			return false
		}
	}
	return true
}

func isList(r labels.Requirement) bool {
	return r.Operator() == selection.In || r.Operator() == selection.Equals
}
