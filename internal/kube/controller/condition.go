package controller

import (
	"context"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dnsguard/dnsguard/internal/kube/api"
)

// The reasons of a namespace's condition.
const (
	reasonClosed = "Closed"
	reasonOpen   = "EarlierEgressPolicies"
	reasonFailed = "Failed"
)

// maxOthers is how many other NetworkPolicies a condition names.
const maxOthers = 10

// describe words a namespace's condition, or returns nil if no profile takes it. The admission
// policy lets in the pods of the profiles that the message lists before its first semicolon.
//
// Others are the NetworkPolicies of other people that allow egress. Once a namespace is closed,
// only admins can add those. Before, anyone could, so they keep it from counting as closed.
func describe(closures []Closure, others []string, wasClosed bool) *core.NamespaceCondition {
	if len(closures) == 0 {
		return nil
	}
	names := strings.Join(others[:min(len(others), maxOthers)], " ")
	if len(others) > 0 && !wasClosed {
		message := "No guarded pod is admitted; first delete the NetworkPolicies whose egress rules would lead past the guard: " + names
		return &core.NamespaceCondition{Status: core.ConditionFalse, Reason: reasonOpen, Message: message}
	}
	condition := &core.NamespaceCondition{Status: core.ConditionTrue, Reason: reasonClosed}
	var ids, notes []string
	for _, closure := range closures {
		if closure.Err == nil {
			ids = append(ids, closure.Profile.ID)
			continue
		}
		condition.Status, condition.Reason = core.ConditionFalse, reasonFailed
		notes = append(notes, closure.Err.Error())
	}
	if len(others) > 0 {
		notes = append(notes, "these also allow egress: "+names)
	}
	condition.Message = strings.Join(slices.Insert(notes, 0, "NetworkPolicies are in place for: "+strings.Join(ids, " ")), "; ")
	return condition
}

func (r *namespaces) conditionType() core.NamespaceConditionType {
	return core.NamespaceConditionType(api.Group + "/" + r.guard)
}

// wasClosed reports whether guarded pods have been let in before, by us or under chart 0.1.0, which wrote the policies itself.
func (r *namespaces) wasClosed(namespace *core.Namespace, policies []networking.NetworkPolicy) bool {
	return slices.ContainsFunc(namespace.Status.Conditions, func(c core.NamespaceCondition) bool {
		return c.Type == r.conditionType() && c.Reason != reasonOpen
	}) || slices.ContainsFunc(policies, func(p networking.NetworkPolicy) bool {
		return strings.HasSuffix(p.Name, "."+r.guard) && p.Labels["app.kubernetes.io/managed-by"] == "Helm"
	})
}

// report writes the namespace's condition, or for nil removes it.
func (r *namespaces) report(ctx context.Context, namespace *core.Namespace, want *core.NamespaceCondition) error {
	before := namespace.DeepCopy()
	conditions := namespace.Status.Conditions
	at := slices.IndexFunc(conditions, func(c core.NamespaceCondition) bool { return c.Type == r.conditionType() })
	if want != nil {
		want.Type, want.LastTransitionTime = r.conditionType(), meta.Now()
	}
	switch {
	case at < 0 && want != nil:
		conditions = append(conditions, *want)
	case at >= 0 && want == nil:
		conditions = slices.Delete(conditions, at, at+1)
	case at >= 0:
		if conditions[at].Status == want.Status {
			want.LastTransitionTime = conditions[at].LastTransitionTime
		}
		conditions[at] = *want
	}
	namespace.Status.Conditions = conditions
	if equality.Semantic.DeepEqual(before.Status, namespace.Status) {
		return nil
	}
	return r.client.Status().Patch(ctx, namespace, client.StrategicMergeFrom(before))
}
