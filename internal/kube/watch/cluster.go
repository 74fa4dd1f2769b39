// Package watch follows a cluster's pods, namespaces, Services and
// EgressPolicies, and tells the engine who a client is.
package watch

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
)

// Cluster is what a guard knows of a cluster. Each event changes it before the next query is judged.
type Cluster struct {
	feeds [resourceCount]feed
	memo  atomic.Pointer[memo] // queries read it without the lock

	mu         sync.RWMutex
	namespaces map[string]*namespace
	claims     map[netip.Addr][]*pod
}

// namespace is a Namespace and what is in it. Each kind has its own watch, so the contents may come first.
type namespace struct {
	exists   bool
	labels   map[string]string
	pods     map[string]*pod
	services map[string]bool
	policies map[string]*egress.Object
	admitted []egress.Admission // nil until it is needed
}

// pod is what identity needs of a Pod. It never changes.
type pod struct {
	types.NamespacedName
	labels map[string]string
	addrs  []netip.Addr
}

// New returns a Cluster that knows nothing until Run is called.
func New() *Cluster {
	c := &Cluster{namespaces: map[string]*namespace{}, claims: map[netip.Addr][]*pod{}}
	c.memo.Store(newMemo(nil))
	for r := range c.feeds {
		c.feeds[r].noteCurrent()
	}
	return c
}

// edit changes one namespace, and drops it once it is gone and empty.
func (c *Cluster) edit(name string, change func(*namespace)) {
	ns := c.namespaces[name]
	if ns == nil {
		ns = &namespace{pods: map[string]*pod{}, services: map[string]bool{}, policies: map[string]*egress.Object{}}
		c.namespaces[name] = ns
	}
	change(ns)
	if !ns.exists && len(ns.pods)+len(ns.services)+len(ns.policies) == 0 {
		delete(c.namespaces, name)
	}
}

// addressesOf returns the addresses that are a pod's. It has them for as long as
// it terminates, but not once it has finished: then another pod may be given them.
func addressesOf(p *core.Pod) (addrs []netip.Addr) {
	if p.Status.Phase == core.PodSucceeded || p.Status.Phase == core.PodFailed {
		return nil
	}
	for _, ip := range p.Status.PodIPs {
		if addr, err := netip.ParseAddr(ip.IP); err == nil && !slices.Contains(addrs, addr.Unmap()) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

// The set methods take nil for an object that is gone. The caller holds mu.

func (c *Cluster) setPod(key types.NamespacedName, p *core.Pod) {
	c.edit(key.Namespace, func(ns *namespace) {
		if old := ns.pods[key.Name]; old != nil {
			c.release(old)
			delete(ns.pods, key.Name)
		}
		if p == nil {
			return
		}
		now := &pod{key, p.Labels, addressesOf(p)}
		ns.pods[key.Name] = now
		for _, addr := range now.addrs {
			c.claims[addr] = append(c.claims[addr], now)
		}
		c.memo.Load().forgetPod(now)
	})
}

func (c *Cluster) release(old *pod) {
	for _, addr := range old.addrs {
		c.claims[addr] = slices.DeleteFunc(c.claims[addr], func(p *pod) bool { return p == old })
		if len(c.claims[addr]) == 0 {
			delete(c.claims, addr)
		}
	}
	c.memo.Load().forgetPod(old)
}

func (c *Cluster) setNamespace(key types.NamespacedName, object *meta.PartialObjectMetadata) {
	c.edit(key.Name, func(ns *namespace) {
		ns.exists, ns.labels = object != nil, nil
		if object != nil {
			ns.labels = object.Labels
		}
		c.memo.Load().forgetPods(ns)
	})
}

func (c *Cluster) setService(key types.NamespacedName, object *meta.PartialObjectMetadata) {
	c.edit(key.Namespace, func(ns *namespace) {
		delete(ns.services, key.Name)
		if object != nil {
			ns.services[key.Name] = true
		}
	})
}

func (c *Cluster) setPolicy(key types.NamespacedName, object *api.EgressPolicy) {
	c.edit(key.Namespace, func(ns *namespace) {
		c.memo.Load().forgetPolicy(ns, ns.policies[key.Name])
		delete(ns.policies, key.Name)
		if object != nil {
			ns.policies[key.Name] = egress.Read(object)
		}
		ns.admitted = nil
	})
}

// selecting returns the EgressPolicies that select a pod of the namespace, the oldest first.
func (ns *namespace) selecting(p *pod) (found []egress.Admission) {
	if ns.admitted == nil {
		ns.admitted = egress.Admit(slices.Collect(maps.Values(ns.policies)))
	}
	for _, a := range ns.admitted {
		if a.Selector.Matches(labels.Set(p.labels)) {
			found = append(found, a)
		}
	}
	return found
}
