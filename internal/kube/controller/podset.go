package controller

import (
	"maps"
	"slices"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podSet is the pods that have all the labels of with, and none of those of without.
type podSet struct {
	with    map[string]string
	without map[string][]string
}

// overlaps reports whether a pod of the set can have all these labels.
func (s podSet) overlaps(labels map[string]string) bool {
	for key, value := range labels {
		own, fixed := s.with[key]
		if fixed && own != value || slices.Contains(s.without[key], value) {
			return false
		}
	}
	return true
}

func (s podSet) clone() podSet {
	c := podSet{with: map[string]string{}, without: map[string][]string{}}
	maps.Copy(c.with, s.with)
	maps.Copy(c.without, s.without)
	return c
}

// subtract takes the pods that have all these labels out of sets. A selector cannot say
// "not both", so a set falls into one part for each label that can be the first to differ.
func subtract(sets []podSet, labels map[string]string) []podSet {
	var rest []podSet
	for _, set := range sets {
		if !set.overlaps(labels) {
			rest = append(rest, set)
			continue
		}
		same := set.clone()
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			if _, fixed := same.with[key]; fixed {
				continue
			}
			differs := same.clone()
			differs.without[key] = append(slices.Clone(differs.without[key]), labels[key])
			rest = append(rest, differs)
			same.with[key] = labels[key]
			delete(same.without, key)
		}
	}
	return rest
}

func (s podSet) selector() meta.LabelSelector {
	selector := meta.LabelSelector{MatchLabels: s.with}
	for _, key := range slices.Sorted(maps.Keys(s.without)) {
		selector.MatchExpressions = append(selector.MatchExpressions,
			meta.LabelSelectorRequirement{Key: key, Operator: meta.LabelSelectorOpNotIn, Values: s.without[key]})
	}
	return selector
}
