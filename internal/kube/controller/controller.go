// Package controller writes what the guards only read or rely on: the status of each
// EgressPolicy, and the NetworkPolicies of each namespace that a profile takes.
package controller

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-logr/logr"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/kube/api"
)

// workers is how many namespaces each loop serves at once, so that a slow one holds up no other.
const workers = 4

// Options say what a controller serves.
type Options struct {
	// Name and Namespace are those of the guard's Deployment. They keep two installations apart.
	Name, Namespace string
	// Config is the guards' own.
	Config *config.Config
	// Network may have no profiles; the NetworkPolicies that are left are then removed.
	Network                       *Network
	HealthAddress, MetricsAddress string
	Logger                        logr.Logger
}

// guard is the installation's name in objects outside its namespace.
func (o *Options) guard() string { return o.Name + "." + o.Namespace }

// ownName is that of the controller's account and of its lease.
func (o *Options) ownName() string { return o.Name + "-controller" }

// Run serves until ctx ends, or until it loses the lease that it had.
func Run(ctx context.Context, cluster *rest.Config, o Options) error {
	rules, err := loadRules(o.Config)
	if err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(core.AddToScheme, networking.AddToScheme, api.AddToScheme)
	if err := types.AddToScheme(scheme); err != nil {
		return err
	}
	// The API server's own fairness rules pace us; client-go's default of 5 a second would hold up new pods.
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1
	m, err := manager.New(cluster, manager.Options{
		Scheme:                        scheme,
		Logger:                        o.Logger,
		Cache:                         cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		LeaderElection:                true,
		LeaderElectionID:              o.ownName(),
		LeaderElectionNamespace:       o.Namespace,
		LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress:        o.HealthAddress,
		Metrics:                       metrics.Options{BindAddress: o.MetricsAddress},
	})
	if err != nil {
		return err
	}
	if err := o.rehearse(ctx, m.GetClient()); err != nil {
		return err
	}
	var account core.ServiceAccount
	if err := m.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: o.Namespace, Name: o.ownName()}, &account); err != nil {
		return err
	}
	if err := m.AddHealthzCheck("running", func(*http.Request) error { return nil }); err != nil {
		return err
	}

	// Both loops work on a whole namespace at a time.
	toNamespace := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: object.GetNamespace()}}}
	})
	options := controller.Options{MaxConcurrentReconciles: workers}
	err = builder.ControllerManagedBy(m).Named("networkpolicy").WithOptions(options).
		For(&core.Namespace{}).
		Watches(&networking.NetworkPolicy{}, toNamespace).
		Complete(&namespaces{client: m.GetClient(), guard: o.guard(), network: o.Network, installed: account.CreationTimestamp})
	if err != nil {
		return err
	}
	err = builder.ControllerManagedBy(m).Named("egresspolicy").WithOptions(options).
		For(&core.Namespace{}).
		Watches(&api.EgressPolicy{}, toNamespace, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WatchesRawSource(rules.edits(m.GetClient())).
		Complete(&statuses{client: m.GetClient(), guard: o.guard(), rules: rules})
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

// rehearse has the API server check each profile's rules in a dry run. A controller with a bad
// rule then does not start, and the old one goes on. It also takes over the defaults that the
// server fills in, so that a policy as it is stored compares equal to the one that we want.
func (o *Options) rehearse(ctx context.Context, c client.Client) error {
	for i := range o.Network.Profiles {
		profile := &o.Network.Profiles[i]
		name := profile.Name + ".dry-run." + o.guard()
		trial := o.Network.policy(name, o.Namespace, podSet{with: profile.PodLabels}, profile.Egress...)
		if err := c.Create(ctx, &trial, client.DryRunAll); err != nil {
			return fmt.Errorf("profile %s: %w", profile.Name, err)
		}
		profile.Egress = trial.Spec.Egress
	}
	return nil
}
