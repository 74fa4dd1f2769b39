package watch

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// This file is for commands, which ask about one object and then exit. It only lists,
// since a guard's role may list and watch but not get.

// PodView is what a guard would make of one pod now.
type PodView struct {
	Pod      *core.Pod
	Addrs    []netip.Addr // none if the pod has not started, or has finished
	Identity engine.Identity
	Policies []PolicyView // those that select the pod, the oldest first
}

// PolicyView is one EgressPolicy under one pod's profile.
type PolicyView struct {
	Name    string
	Err     error // why the object is past the namespace's budget
	Refused []policy.Refusal
}

func named(name string) meta.ListOptions {
	return meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// ViewPod identifies a pod with the code that the server uses, from just the objects that bear on it.
func (s *Source) ViewPod(ctx context.Context, key types.NamespacedName, conf *config.Config, p *policy.Policy) (*PodView, error) {
	found, err := s.core.Pods(key.Namespace).List(ctx, named(key.Name))
	if err != nil {
		return nil, err
	}
	if len(found.Items) == 0 {
		return nil, fmt.Errorf("there is no pod %s", key)
	}
	view := &PodView{Pod: &found.Items[0], Addrs: addressesOf(&found.Items[0])}
	c := New()
	client := engine.Client{Addr: netip.IPv4Unspecified(), Context: ctx}
	if len(view.Addrs) > 0 {
		client.Addr = view.Addrs[0]
		err = s.loadClaims(ctx, c, client.Addr)
	} else { // It is judged as it would be with an address.
		c.setPod(key, &core.Pod{ObjectMeta: view.Pod.ObjectMeta, Status: core.PodStatus{PodIPs: []core.PodIP{{IP: client.Addr.String()}}}})
	}
	if err := errors.Join(err, s.loadNamespace(ctx, c, key.Namespace, conf)); err != nil {
		return nil, err
	}
	for r := range c.feeds {
		c.feeds[r].listed.Store(true)
	}
	identifier := c.Identifier(conf, func(context.Context, string) string { return "" })
	view.Identity = identifier.Identify(p, client)
	view.Policies = identifier.viewPolicies(p, client, key)
	return view, nil
}

func (s *Source) loadClaims(ctx context.Context, c *Cluster, addr netip.Addr) error {
	claims, err := s.core.Pods(meta.NamespaceAll).List(ctx, meta.ListOptions{FieldSelector: fields.OneTermEqualSelector("status.podIP", addr.String()).String()})
	if err != nil {
		return err
	}
	for i := range claims.Items {
		c.setPod(keyOf(&claims.Items[i]), &claims.Items[i])
	}
	return nil
}

func (s *Source) loadNamespace(ctx context.Context, c *Cluster, name string, conf *config.Config) error {
	found, err := s.core.Namespaces().List(ctx, named(name))
	if err != nil {
		return err
	}
	for _, ns := range found.Items {
		c.setNamespace(keyOf(&ns), &meta.PartialObjectMetadata{ObjectMeta: ns.ObjectMeta})
	}
	var list api.EgressPolicyList
	err = s.policies.Get().Namespace(name).Resource(api.Resource).Do(ctx).Into(&list)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && !conf.Policy.Delegates() {
		return nil
	}
	for i := range list.Items {
		c.setPolicy(keyOf(&list.Items[i]), &list.Items[i])
	}
	return err
}

func (i *Identifier) viewPolicies(p *policy.Policy, client engine.Client, key types.NamespacedName) (views []PolicyView) {
	ns := i.cluster.namespaces[key.Namespace]
	if ns == nil || ns.pods[key.Name] == nil {
		return nil // It went between two requests.
	}
	pod := ns.pods[key.Name]
	profile := i.match(p, client, pod, ns, unknownNamespace).Profile
	var older []*policy.Extension
	for _, a := range ns.selecting(pod) {
		view := PolicyView{Name: a.Name, Err: a.Err}
		if profile != nil {
			e := profile.Review(a.Rules(), i.gateway)
			view.Refused, older = slices.Concat(e.Refused, e.LostTo(older...)), append(older, e)
		}
		views = append(views, view)
	}
	return views
}

// Service returns a Service, or nil if there is none of that name.
func (s *Source) Service(ctx context.Context, name policy.Service) (*core.Service, error) {
	found, err := s.core.Services(name.Namespace).List(ctx, named(name.Name))
	if err != nil || len(found.Items) == 0 {
		return nil, err
	}
	return &found.Items[0], nil
}

// GuardAddresses returns the addresses of the Services that the chart makes for guards.
func (s *Source) GuardAddresses(ctx context.Context) (addrs []string, err error) {
	found, err := s.core.Services(meta.NamespaceAll).List(ctx, meta.ListOptions{LabelSelector: "app.kubernetes.io/name=dnsguard"})
	if err != nil {
		return nil, err
	}
	for _, service := range found.Items {
		addrs = append(addrs, service.Spec.ClusterIPs...)
	}
	return addrs, nil
}
