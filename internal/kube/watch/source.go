package watch

import (
	"context"
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/dnsguard/dnsguard/internal/kube/api"
)

var resourceNames = [resourceCount]string{pods: "pods", namespaces: "namespaces", services: "services", policies: api.Resource}

// Source is an API server. It is only read.
type Source struct {
	core     *corev1.CoreV1Client
	metadata metadata.Interface
	policies *rest.RESTClient
}

// Connect prepares the clients for an API server. It sends nothing.
func Connect(conf *rest.Config) (*Source, error) {
	client, err := rest.HTTPClientFor(conf)
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	if err := api.AddToScheme(scheme); err != nil {
		return nil, err
	}
	builtIn, custom := rest.CopyConfig(conf), rest.CopyConfig(conf)
	builtIn.ContentType = runtime.ContentTypeProtobuf
	custom.ContentType, custom.APIPath, custom.GroupVersion = runtime.ContentTypeJSON, "/apis", &api.GroupVersion
	custom.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()

	s := new(Source)
	var errs [3]error
	s.core, errs[0] = corev1.NewForConfigAndClient(builtIn, client)
	s.metadata, errs[1] = metadata.NewForConfigAndClient(conf, client)
	s.policies, errs[2] = rest.RESTClientForConfigAndClient(custom, client)
	return s, errors.Join(errs[:]...)
}

func (s *Source) listWatch(r resource) cache.ListerWatcherWithContext {
	switch r {
	case pods:
		// Finished pods have no address, and a cluster may keep many.
		unfinished := fields.ParseSelectorOrDie("status.phase!=Succeeded,status.phase!=Failed")
		return cache.NewListWatchFromClient(s.core.RESTClient(), resourceNames[r], meta.NamespaceAll, unfinished)
	case policies:
		return cache.NewListWatchFromClient(s.policies, resourceNames[r], meta.NamespaceAll, fields.Everything())
	default:
		objects := s.metadata.Resource(core.SchemeGroupVersion.WithResource(resourceNames[r]))
		return &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options meta.ListOptions) (runtime.Object, error) {
				return objects.List(ctx, options)
			},
			WatchFuncWithContext: objects.Watch,
		}
	}
}

// Run follows the cluster until ctx ends.
func (c *Cluster) Run(ctx context.Context, source *Source) { c.run(ctx, source.listWatch) }

func (c *Cluster) run(ctx context.Context, listWatch func(resource) cache.ListerWatcherWithContext) {
	type partial = meta.PartialObjectMetadata
	stores := [resourceCount]interface {
		run(context.Context, string, cache.ListerWatcherWithContext)
	}{
		pods:       &store[core.Pod, *core.Pod]{cluster: c, feed: &c.feeds[pods], trim: trimPod, set: c.setPod},
		namespaces: &store[partial, *partial]{cluster: c, feed: &c.feeds[namespaces], trim: trimPartial, set: c.setNamespace},
		services:   &store[partial, *partial]{cluster: c, feed: &c.feeds[services], trim: trimPartial, set: c.setService},
		policies:   &store[api.EgressPolicy, *api.EgressPolicy]{cluster: c, feed: &c.feeds[policies], trim: trimPolicy, set: c.setPolicy},
	}
	var running sync.WaitGroup
	for r := range resourceCount {
		running.Go(func() { stores[r].run(ctx, resourceNames[r], listWatch(r)) })
	}
	running.Wait()
}

func trimMeta(m *meta.ObjectMeta) meta.ObjectMeta {
	return meta.ObjectMeta{Namespace: m.Namespace, Name: m.Name, Labels: m.Labels, CreationTimestamp: m.CreationTimestamp, ResourceVersion: m.ResourceVersion}
}

func trimPod(p *core.Pod) *core.Pod {
	return &core.Pod{ObjectMeta: trimMeta(&p.ObjectMeta), Status: core.PodStatus{Phase: p.Status.Phase, PodIPs: p.Status.PodIPs}}
}

func trimPartial(o *meta.PartialObjectMetadata) *meta.PartialObjectMetadata {
	return &meta.PartialObjectMetadata{ObjectMeta: trimMeta(&o.ObjectMeta)}
}

func trimPolicy(p *api.EgressPolicy) *api.EgressPolicy {
	return &api.EgressPolicy{ObjectMeta: trimMeta(&p.ObjectMeta), Spec: p.Spec}
}

// Clusters is the watches of one process, as a source of metrics.
type Clusters func() []*Cluster

var staleSeconds = prometheus.NewDesc("coredns_guard_watch_stale_seconds",
	"Seconds for which the guard may have missed changes to a Kubernetes resource. It is 0 while the watch works.", []string{"resource"}, nil)

// Describe implements prometheus.Collector.
func (Clusters) Describe(descs chan<- *prometheus.Desc) { descs <- staleSeconds }

// Collect implements prometheus.Collector. Of several watches on a resource, the most stale one counts.
func (list Clusters) Collect(metrics chan<- prometheus.Metric) {
	stale := map[resource]float64{}
	for _, c := range list() {
		for r := range resourceCount {
			// A guard may run without the right to read EgressPolicies. If it needs them, it is not ready.
			if f := &c.feeds[r]; r != policies || f.listed.Load() || !f.forbidden.Load() {
				stale[r] = max(stale[r], f.stale().Seconds())
			}
		}
	}
	for r, seconds := range stale {
		metrics <- prometheus.MustNewConstMetric(staleSeconds, prometheus.GaugeValue, seconds, resourceNames[r])
	}
}
