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

	// Those of the condition on the budget. The admission policy names the first.
	reasonAllowsFull = "TooManyAllowed" // more may still be denied
	reasonFull       = "TooManyDenied"
)

// maxNames is how many objects a condition names.
const maxNames = 10

func listNames(names []string) string {
	return strings.Join(slices.Sorted(slices.Values(names))[:min(len(names), maxNames)], " ")
}

// describe words a namespace's condition, or returns nil if no profile takes it. The admission
// policy lets in the pods of the profiles that the message lists before its first semicolon.
//
// Others are the NetworkPolicies of other people that allow egress. Once a namespace is closed,
// only admins can add those. Before, anyone could, so they keep it from counting as closed.
func describe(closures []Closure, others []string, wasClosed bool) *core.NamespaceCondition {
	if len(closures) == 0 {
		return nil
	}
	names := listNames(others)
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

func conditionType(name string) core.NamespaceConditionType {
	return core.NamespaceConditionType(api.Group + "/" + name)
}

// wasClosed reports whether guarded pods have been let in before: by this installation, or under chart 0.1.0, which
// wrote the policies itself. Dates decide, since a condition outlives an uninstall and anyone can set Helm's label.
func (r *namespaces) wasClosed(namespace *core.Namespace, policies []networking.NetworkPolicy) bool {
	return slices.ContainsFunc(namespace.Status.Conditions, func(c core.NamespaceCondition) bool {
		return c.Type == conditionType(r.guard) && c.Reason != reasonOpen && !c.LastTransitionTime.Before(&r.installed)
	}) || slices.ContainsFunc(policies, func(p networking.NetworkPolicy) bool {
		return strings.HasSuffix(p.Name, "."+r.guard) && p.Labels["app.kubernetes.io/managed-by"] == "Helm" && !r.installed.Before(&p.CreationTimestamp)
	})
}

// setCondition writes a condition of the namespace, or for nil removes it. Its date is never before since, whatever our clock says.
func setCondition(ctx context.Context, c client.Client, namespace *core.Namespace, kind core.NamespaceConditionType, want *core.NamespaceCondition, since meta.Time) error {
	before := namespace.DeepCopy()
	conditions := namespace.Status.Conditions
	at := slices.IndexFunc(conditions, func(c core.NamespaceCondition) bool { return c.Type == kind })
	if want != nil {
		want.Type, want.LastTransitionTime = kind, meta.Now()
		if want.LastTransitionTime.Before(&since) {
			want.LastTransitionTime = since
		}
	}
	switch {
	case at < 0 && want != nil:
		conditions = append(conditions, *want)
	case at >= 0 && want == nil:
		conditions = slices.Delete(conditions, at, at+1)
	case at >= 0:
		if old := conditions[at]; old.Status == want.Status && !old.LastTransitionTime.Before(&since) {
			want.LastTransitionTime = old.LastTransitionTime
		}
		conditions[at] = *want
	}
	namespace.Status.Conditions = conditions
	if equality.Semantic.DeepEqual(before.Status, namespace.Status) {
		return nil
	}
	var options []client.MergeFromOption
	if want != nil && want.Reason == reasonOpen {
		// This one lasts, so it must not come of a cache that has yet to hear that we closed the namespace.
		options = append(options, client.MergeFromWithOptimisticLock{})
	}
	return c.Status().Patch(ctx, namespace, client.StrategicMergeFrom(before, options...))
}
