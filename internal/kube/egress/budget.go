package egress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/policy"
)

// The budget of one namespace, which bounds what its pods' queries cost a guard that others share.
const (
	MaxObjects    = 256
	MaxRules      = 10_000 // of allow, and of deny
	MaxPortRanges = 64     // different ones
)

// Standing is how much of an object is in force.
type Standing uint8

// The standings. An object past the budget never leaves its pods with more rights than its author meant.
const (
	Closing  Standing = iota // its deny rules are past the budget, so the pods that it selects are refused
	DenyOnly                 // its allow rules are past the budget
	InForce                  // all its rules count
)

// Admission is an object and its standing in its namespace.
type Admission struct {
	*Object
	Standing Standing
	Err      error // why it is not InForce
}

// Rules returns those of the object's rules that count.
func (a Admission) Rules() policy.Request {
	r := a.Request
	if a.Standing != InForce {
		r.Allow = nil
	}
	if a.Standing == Closing {
		r.Deny = nil
	}
	return r
}

// budget is what some objects take, with their allow rules or with their deny rules.
type budget struct {
	objects, rules int
	portRanges     []string
}

// take adds an object if it fits, and otherwise names the limit.
func (b *budget) take(kind string, rules, portRanges []string) (limit string) {
	withRanges := slices.Compact(slices.Sorted(slices.Values(slices.Concat(b.portRanges, portRanges))))
	switch {
	case b.objects == MaxObjects:
		return fmt.Sprint(MaxObjects, " EgressPolicies")
	case b.rules+len(rules) > MaxRules:
		return fmt.Sprint(MaxRules, " ", kind, " rules")
	case len(withRanges) > MaxPortRanges:
		return fmt.Sprint(MaxPortRanges, " different ports and port ranges")
	}
	*b = budget{b.objects + 1, b.rules + len(rules), withRanges}
	return ""
}

// Admit shares out the budget of one namespace. The oldest objects come first,
// in the result too, so that a new one cannot push out one that works.
func Admit(objects []*Object) []Admission {
	admissions := make([]Admission, len(objects))
	var allows, denies budget
	for i, o := range slices.SortedFunc(slices.Values(objects), func(a, b *Object) int {
		return cmp.Or(a.created.Compare(b.created), strings.Compare(a.Name, b.Name))
	}) {
		admissions[i] = admit(o, &allows, &denies)
	}
	return admissions
}

func admit(o *Object, allows, denies *budget) Admission {
	const past = "with this object the namespace has more than %s, so %s"
	if len(o.Request.Deny) > 0 {
		if limit := denies.take("deny", o.Request.Deny, nil); limit != "" {
			return Admission{o, Closing, fmt.Errorf(past, limit, "its deny rules cannot bind, and the pods that it selects are refused")}
		}
	}
	if limit := allows.take("allow", o.Request.Allow, o.portRanges); limit != "" {
		return Admission{o, DenyOnly, fmt.Errorf(past, limit, "none of its allow rules is in force")}
	}
	return Admission{o, InForce, nil}
}
