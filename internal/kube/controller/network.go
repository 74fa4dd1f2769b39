package controller

import (
	"fmt"
	"maps"
	"slices"

	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

// maxParts bounds the NetworkPolicies that hold one profile's routes in one namespace.
// Each earlier profile with labels of its own can multiply their number.
const maxParts = 64

// Network says where each profile's pods may connect. The chart renders it from the same values as the Corefile.
type Network struct {
	// Labels are put on every NetworkPolicy.
	Labels map[string]string `json:"labels"`
	// DNS leads to the guard's resolver. Every guarded pod has it.
	DNS networking.NetworkPolicyEgressRule `json:"dns"`
	// Profiles are in the Corefile's order: a pod has the first that matches it.
	Profiles []NetworkProfile `json:"profiles"`
}

// NetworkProfile is one profile's pods and their routes.
type NetworkProfile struct {
	Name string `json:"name"`
	// ID is the word that the admission policy looks for in a namespace's condition.
	ID                string                               `json:"id"`
	NamespaceSelector meta.LabelSelector                   `json:"namespaceSelector"`
	PodLabels         map[string]string                    `json:"podLabels"`
	Egress            []networking.NetworkPolicyEgressRule `json:"egress"`

	namespaces labels.Selector
}

// ParseNetwork reads a Network. An unknown field is an error, since a rule without its misspelt "to" would open everything.
func ParseNetwork(text []byte) (*Network, error) {
	var n Network
	if err := yaml.UnmarshalStrict(text, &n); err != nil {
		return nil, err
	}
	for i := range n.Profiles {
		profile := &n.Profiles[i]
		selector, err := meta.LabelSelectorAsSelector(&profile.NamespaceSelector)
		if err != nil {
			return nil, fmt.Errorf("profile %s: namespaceSelector: %w", profile.Name, err)
		}
		profile.namespaces = selector
	}
	return &n, nil
}

// Closure is the NetworkPolicies of one profile in one namespace. The first selects all of the profile's pods.
type Closure struct {
	Profile  *NetworkProfile
	Policies []networking.NetworkPolicy
	// Err says why the profile's pods get no route but DNS.
	Err error
}

// Close returns what a namespace needs, for each profile that takes it. The policies' names end in "."+guard.
//
// NetworkPolicies add up, whereas a pod has one profile. So where an earlier profile takes
// some of a profile's pods, its routes go in further policies that select only the rest.
func (n *Network) Close(guard, namespace string, namespaceLabels labels.Set) []Closure {
	var closures []Closure
	for i := range n.Profiles {
		profile := &n.Profiles[i]
		if !profile.namespaces.Matches(namespaceLabels) {
			continue
		}
		closure := Closure{Profile: profile}
		all := podSet{with: profile.PodLabels}
		parts := []podSet{all}
		shared := false
		for _, earlier := range closures {
			shared = shared || all.overlaps(earlier.Profile.PodLabels)
			parts = subtract(parts, earlier.Profile.PodLabels)
			if len(parts) > maxParts {
				parts = nil
				closure.Err = fmt.Errorf("profile %s would need over %d NetworkPolicies to leave out the pods of earlier ones: tell profiles apart by one label", profile.Name, maxParts)
			}
		}
		whole := n.policy(profile.Name+"."+guard, namespace, all, n.DNS)
		if !shared {
			whole.Spec.Egress = append(whole.Spec.Egress, profile.Egress...)
			parts = nil
		}
		closure.Policies = append(closure.Policies, whole)
		for j, part := range parts {
			name := fmt.Sprintf("%s.%d.%s", profile.Name, j+1, guard)
			closure.Policies = append(closure.Policies, n.policy(name, namespace, part, profile.Egress...))
		}
		closures = append(closures, closure)
	}
	return closures
}

func (n *Network) policy(name, namespace string, pods podSet, egress ...networking.NetworkPolicyEgressRule) networking.NetworkPolicy {
	return networking.NetworkPolicy{
		ObjectMeta: meta.ObjectMeta{Name: name, Namespace: namespace, Labels: maps.Clone(n.Labels)},
		Spec: networking.NetworkPolicySpec{
			PodSelector: pods.selector(),
			PolicyTypes: []networking.PolicyType{networking.PolicyTypeEgress},
			Egress:      slices.Clone(egress),
		},
	}
}
