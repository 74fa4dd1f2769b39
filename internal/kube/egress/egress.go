// Package egress says what a namespace's EgressPolicies come to under a guard's
// policy. It is pure: guards enforce its result, and the controller reports it.
package egress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// The budget of one namespace, which bounds what its pods' queries cost a guard that others share.
const (
	MaxObjects    = 256
	MaxRules      = 10_000
	MaxPortRanges = 64 // different ones
)

// Object is one EgressPolicy. It never changes.
type Object struct {
	Name     string
	Selector labels.Selector // selects nothing if it is not valid
	Request  policy.Request

	created    time.Time
	portRanges []string
	err        error
}

// Read takes what a guard needs from an EgressPolicy.
func Read(p *api.EgressPolicy) *Object {
	o := &Object{
		Name:    p.Name,
		Request: policy.Request{Source: api.Kind + "/" + p.Namespace + "/" + p.Name, Allow: p.Spec.Allow, Deny: p.Spec.Deny},
		created: p.CreationTimestamp.Time,
	}
	var err error
	if o.Selector, err = meta.LabelSelectorAsSelector(&p.Spec.PodSelector); err != nil {
		o.Selector, o.err = labels.Nothing(), fmt.Errorf("podSelector is not valid: %w", err)
	}
	ranges := map[string]bool{}
	for _, word := range p.Spec.Allow {
		if _, ports, ok := strings.Cut(word, ":"); ok && len(ranges) <= MaxPortRanges {
			for item := range strings.SplitSeq(ports, ",") {
				ranges[item] = true
			}
		}
	}
	o.portRanges = slices.Collect(maps.Keys(ranges))
	return o
}

// Admit returns the objects of one namespace that are in force, and why each other one
// is not. The oldest come first, so that a new object cannot push out one that works.
func Admit(objects []*Object) (inForce []*Object, refused map[*Object]error) {
	objects = slices.SortedFunc(slices.Values(objects), func(a, b *Object) int {
		return cmp.Or(a.created.Compare(b.created), strings.Compare(a.Name, b.Name))
	})
	refused = map[*Object]error{}
	rules := 0
	var portRanges []string
	for _, o := range objects {
		withRules := rules + len(o.Request.Allow) + len(o.Request.Deny)
		withRanges := slices.Compact(slices.Sorted(slices.Values(slices.Concat(portRanges, o.portRanges))))
		switch {
		case o.err != nil:
			refused[o] = o.err
		case len(inForce) == MaxObjects:
			refused[o] = overBudget(MaxObjects, "EgressPolicies")
		case withRules > MaxRules:
			refused[o] = overBudget(MaxRules, "rules")
		case len(withRanges) > MaxPortRanges:
			refused[o] = overBudget(MaxPortRanges, "different ports and port ranges")
		default:
			inForce = append(inForce, o)
			rules, portRanges = withRules, withRanges
		}
	}
	return inForce, refused
}

func overBudget(limit int, what string) error {
	return fmt.Errorf("with this object the namespace would have more than %d %s, so none of its rules is in force", limit, what)
}

// GatewayOf returns a config's gateway as the rules see it, or nil if it has none.
func GatewayOf(conf *config.Config) *policy.Gateway {
	if conf.Gateway == nil {
		return nil
	}
	return &policy.Gateway{Ports: conf.Gateway.Ports, At: conf.Lines["gateway"]}
}
