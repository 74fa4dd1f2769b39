package controller

import (
	"context"
	"sync/atomic"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/lists"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// rules is the policy that the guards have. Its lists count, since a listed host can take up a port of the gateway.
type rules struct {
	spec    *policy.Spec
	gateway *policy.Gateway
	lists   *lists.Lists
	policy  atomic.Pointer[policy.Policy]
}

func loadRules(conf *config.Config) (*rules, error) {
	r := &rules{spec: &conf.Policy, gateway: conf.GatewayRules(), lists: lists.New()}
	for _, group := range r.spec.Groups() {
		for _, use := range group.Lists {
			if _, err := r.lists.Add(use.ListFile, nil); err != nil {
				return nil, err
			}
		}
	}
	r.compile()
	return r, nil
}

func (r *rules) compile() { r.policy.Store(policy.Compile(r.spec, r.lists.Current())) }

// edits has every namespace reviewed again when a list changes.
func (r *rules) edits(c client.Reader) source.Func {
	return func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		go r.lists.Watch(ctx, func([]lists.Edit) {
			r.compile()
			var all core.NamespaceList
			if err := c.List(ctx, &all); err != nil {
				log.FromContext(ctx).Error(err, "a list has changed, but the namespaces cannot be read")
			}
			for _, namespace := range all.Items {
				queue.Add(reconcile.Request{NamespacedName: client.ObjectKey{Name: namespace.Name}})
			}
		})
		return nil
	}
}
