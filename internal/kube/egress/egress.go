// Package egress says what a namespace's EgressPolicies come to under a guard's
// policy. It is pure: guards enforce its result, and the controller reports it.
package egress

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Object is one EgressPolicy. It never changes.
type Object struct {
	Name     string
	Selector labels.Selector // selects nothing if it is not valid
	Request  policy.Request

	created    time.Time
	portRanges []string
	invalid    error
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
		o.Selector, o.invalid = labels.Nothing(), fmt.Errorf("podSelector is not valid: %.500s", err.Error())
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
