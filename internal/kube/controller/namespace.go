package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// namespaces keeps each namespace's NetworkPolicies, and the condition that says they are there.
//
// The admission policy lets a guarded pod in only once that condition lists its profile.
// It is a condition, not an annotation, because a namespace's owners cannot write its status
// and a copy of a namespace does not carry it.
type namespaces struct {
	client  client.Client
	guard   string
	network *Network
	// installed is when the chart made the controller's account.
	installed meta.Time
}

// Reconcile goes in an order that leaves no pod open, wherever it stops.
func (r *namespaces) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	var namespace core.Namespace
	if err := r.client.Get(ctx, request.NamespacedName, &namespace); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	// Nothing can be created there any more, and its last pods keep what they have.
	if namespace.DeletionTimestamp != nil {
		return reconcile.Result{}, nil
	}
	var existing networking.NetworkPolicyList
	if err := r.client.List(ctx, &existing, client.InNamespace(namespace.Name)); err != nil {
		return reconcile.Result{}, err
	}
	closures := r.network.Close(r.guard, namespace.Name, namespace.Labels)
	stale, others := r.classify(existing.Items, closures)

	for _, policy := range stale {
		if err := r.removeRoutes(ctx, policy); err != nil {
			return reconcile.Result{}, err
		}
	}
	var failed error
	for i := range closures {
		for _, policy := range closures[i].Policies {
			if err := r.write(ctx, &policy); err != nil {
				closures[i].Err = err
				failed = err
				break
			}
		}
	}
	condition := describe(closures, others, r.wasClosed(&namespace, existing.Items))
	err := errors.Join(failed, setCondition(ctx, r.client, &namespace, conditionType(r.guard), condition, r.installed))
	if err != nil {
		return reconcile.Result{}, err
	}
	for _, policy := range stale {
		if err := r.client.Delete(ctx, policy); client.IgnoreNotFound(err) != nil {
			return reconcile.Result{}, err
		}
		log.FromContext(ctx).Info("deleted a NetworkPolicy", "networkPolicy", policy.Name)
	}
	return reconcile.Result{}, nil
}

// classify returns our policies that no profile needs, and the names of other people's that allow egress.
func (r *namespaces) classify(existing []networking.NetworkPolicy, closures []Closure) (stale []*networking.NetworkPolicy, others []string) {
	wanted := map[string]bool{}
	for _, closure := range closures {
		for _, policy := range closure.Policies {
			wanted[policy.Name] = true
		}
	}
	for i := range existing {
		policy := &existing[i]
		switch {
		case wanted[policy.Name]:
		case strings.HasSuffix(policy.Name, "."+r.guard):
			stale = append(stale, policy)
		case strings.TrimSuffix(policy.Name, "-controller")+"."+policy.Namespace == r.guard:
			// The chart's own two, for the guard's pods and the controller's.
		case len(policy.Spec.Egress) > 0 && slices.Contains(policy.Spec.PolicyTypes, networking.PolicyTypeEgress):
			others = append(others, policy.Name)
		}
	}
	return stale, others
}

// removeRoutes leaves a policy that closes its pods and opens nothing, until its successor is there.
func (r *namespaces) removeRoutes(ctx context.Context, policy *networking.NetworkPolicy) error {
	if len(policy.Spec.Egress) == 0 {
		return nil
	}
	policy.Spec.Egress = nil
	return client.IgnoreNotFound(r.client.Update(ctx, policy))
}

func (r *namespaces) write(ctx context.Context, want *networking.NetworkPolicy) error {
	policy := &networking.NetworkPolicy{ObjectMeta: meta.ObjectMeta{Name: want.Name, Namespace: want.Namespace}}
	result, err := controllerutil.CreateOrUpdate(ctx, r.client, policy, func() error {
		if policy.Labels == nil {
			policy.Labels = map[string]string{}
		}
		maps.Copy(policy.Labels, want.Labels)
		want.Spec.DeepCopyInto(&policy.Spec)
		return nil
	})
	if err != nil {
		return fmt.Errorf("NetworkPolicy %s: %w", want.Name, err)
	}
	if result != controllerutil.OperationResultNone {
		log.FromContext(ctx).Info(string(result)+" a NetworkPolicy", "networkPolicy", want.Name)
	}
	return nil
}
