package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
)

const (
	// maxText bounds a text that quotes the spec, in characters.
	maxText = 1000
	// maxRefusedBytes keeps an object well under the 1.5 MiB that etcd takes, whatever its rules are.
	maxRefusedBytes = 256 << 10
)

// statuses writes what the guards make of each EgressPolicy. A namespace's policies share a budget, so they are reviewed together.
type statuses struct {
	client client.Client
	guard  string
	rules  *rules
}

func (r *statuses) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var namespace core.Namespace
	if err := r.client.Get(ctx, request.NamespacedName, &namespace); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var policies api.EgressPolicyList
	if err := r.client.List(ctx, &policies, client.InNamespace(namespace.Name)); err != nil {
		return reconcile.Result{}, err
	}
	reports := egress.Review(r.rules.policy.Load(), r.rules.gateway, &namespace, policies.Items)
	failed := setCondition(ctx, r.client, &namespace, conditionType("budget."+r.guard), describeBudget(reports), meta.Time{})
	for i := range policies.Items {
		object := &policies.Items[i]
		report := reports[object.Name]
		status := statusOf(r.guard, object, report)
		if equality.Semantic.DeepEqual(status, object.Status) || len(report.Profiles) == 0 && r.belongsElsewhere(object) {
			continue
		}
		object.Status = status
		failed = errors.Join(failed, client.IgnoreNotFound(r.client.Status().Update(ctx, object)))
	}
	return reconcile.Result{}, failed
}

// describeBudget words the condition of a namespace that is past its budget, or returns nil. The
// admission policy lets no EgressPolicy there grow, since guards and controllers keep them all in memory.
func describeBudget(reports map[string]egress.Report) *core.NamespaceCondition {
	var past []string
	reason := reasonAllowsFull
	for name, report := range reports {
		if report.Standing != egress.InForce {
			past = append(past, name)
		}
		if report.Standing == egress.Closing {
			reason = reasonFull
		}
	}
	if past == nil {
		return nil
	}
	return &core.NamespaceCondition{Status: core.ConditionFalse, Reason: reason, Message: "These EgressPolicies are past the namespace's budget: " + listNames(past)}
}

// belongsElsewhere reports whether another installation has reviewed this version of the object.
func (r *statuses) belongsElsewhere(object *api.EgressPolicy) bool {
	accepted := apimeta.FindStatusCondition(object.Status.Conditions, api.Accepted)
	return object.Status.Guard != r.guard && accepted != nil && accepted.ObservedGeneration == object.Generation
}

// statusOf words a report as the object's status.
func statusOf(guard string, object *api.EgressPolicy, report egress.Report) api.EgressPolicyStatus {
	status := api.EgressPolicyStatus{
		Conditions:  slices.Clone(object.Status.Conditions),
		Guard:       guard,
		PodSelector: clip(strings.Replace(meta.FormatLabelSelector(&object.Spec.PodSelector), "<none>", "<all>", 1)),
		Profiles:    strings.Join(report.Profiles, ","),
	}
	refused, affected := merge(report.Refused)
	total := len(object.Spec.Allow) + len(object.Spec.Deny)
	inForce := 0
	accepted := meta.Condition{Type: api.Accepted, Status: meta.ConditionFalse, ObservedGeneration: object.Generation}
	switch {
	case report.Invalid != nil:
		accepted.Reason, accepted.Message = api.ReasonInvalid, report.Invalid.Error()
	case report.Standing != egress.InForce:
		if report.Standing == egress.DenyOnly {
			inForce, status.Refused = len(object.Spec.Deny)-affected, fit(refused)
		}
		accepted.Reason, accepted.Message = api.ReasonOverBudget, report.Err.Error()
	case len(report.Profiles) == 0:
		accepted.Reason, accepted.Message = api.ReasonNoProfile, "no profile of dnsguard takes the pods that this selects, so no rule is in force"
	case affected > 0:
		inForce = total - affected
		status.Refused = fit(refused)
		accepted.Reason = api.ReasonRulesRefused
		accepted.Message = fmt.Sprintf("%s %q: %s", refused[0].Field, refused[0].Rule, refused[0].Message)
		if len(refused) > 1 {
			accepted.Message += fmt.Sprintf("; status.refused lists %d of %d refusals", len(status.Refused), len(refused))
		}
	default:
		inForce = total
		accepted.Status, accepted.Reason, accepted.Message = meta.ConditionTrue, api.ReasonAccepted, "every rule is in force"
	}
	status.Rules = fmt.Sprintf("%d/%d", inForce, total)
	apimeta.SetStatusCondition(&status.Conditions, accepted)
	return status
}

// merge makes one entry of the refusals that differ only in their profile. It also counts the rules that they name.
func merge(refusals []egress.Refusal) (merged []api.RefusedRule, rules int) {
	at := map[api.RefusedRule]int{}
	fields := map[string]bool{}
	for _, refusal := range refusals {
		entry := api.RefusedRule{Field: fmt.Sprintf("%s[%d]", refusal.Directive, refusal.Index), Rule: refusal.Word, Message: clip(refusal.Text)}
		if i, seen := at[entry]; seen {
			if !slices.Contains(strings.Split(merged[i].Profiles, ","), refusal.Profile) { // A preset is refused for each of its names.
				merged[i].Profiles += "," + refusal.Profile
			}
			continue
		}
		at[entry] = len(merged)
		fields[entry.Field] = true
		entry.Profiles = refusal.Profile
		merged = append(merged, entry)
	}
	return merged, len(fields)
}

// fit returns as many of the entries as a status has room for.
func fit(refused []api.RefusedRule) []api.RefusedRule {
	size := 0
	for i, entry := range refused {
		stored, _ := json.Marshal(entry) // It holds only strings.
		size += len(stored)
		if i == api.MaxRefused || size > maxRefusedBytes {
			return refused[:i]
		}
	}
	return refused
}

func clip(text string) string { return fmt.Sprintf("%.*s", maxText, text) }
