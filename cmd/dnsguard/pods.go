package main

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api"

	"github.com/dnsguard/dnsguard/internal/kube/watch"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

// podWatches is the cluster watches of a server. One outlives a reload, so that pods
// keep their rights even if the API server is away just then.
type podWatches struct {
	mu      sync.Mutex // metrics read running
	running []*podWatch
}

// podWatch follows the cluster of one guard block.
type podWatch struct {
	block   int
	api     *rest.Config
	cluster *watch.Cluster
	stop    context.CancelFunc
}

// attach gives each block that judges pods its identifier, and starts the watches that it lacks.
func (w *podWatches) attach(f *guard.Corefile) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, needed := range f.PodBlocks {
		api, err := apiServerOf(needed.Kubernetes)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(w.running, func(r *podWatch) bool { return r.block == needed.Index && reflect.DeepEqual(r.api, api) })
		if at < 0 {
			source, err := watch.Connect(api)
			if err != nil {
				return err
			}
			ctx, stop := context.WithCancel(context.Background())
			at = len(w.running)
			w.running = append(w.running, &podWatch{needed.Index, api, watch.New(), stop})
			go w.running[at].cluster.Run(ctx, source)
		}
		block := &f.Blocks[needed.Index]
		block.Identifier = w.running[at].cluster.Identifier(block.Config, guard.MetadataValue)
	}
	return nil
}

// keepFor stops the watches that the Corefile in force does not use. It is nil if there is none.
func (w *podWatches) keepFor(f *guard.Corefile) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = slices.DeleteFunc(w.running, func(r *podWatch) bool {
		if f != nil && r.block < len(f.Blocks) {
			if i, ok := f.Blocks[r.block].Identifier.(*watch.Identifier); ok && i.Cluster() == r.cluster {
				return false
			}
		}
		r.stop()
		return true
	})
}

func (w *podWatches) clusters() (all []*watch.Cluster) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.running {
		all = append(all, r.cluster)
	}
	return all
}

// apiServerOf returns how a block's kubernetes plugin reaches its cluster.
func apiServerOf(handler plugin.Handler) (api *rest.Config, err error) {
	switch k := handler.(*kubernetes.Kubernetes); {
	case k.ClientConfig != nil:
		api, err = k.ClientConfig.ClientConfig()
	case len(k.APIServerList) > 0:
		api, err = clientcmd.NewDefaultClientConfig(kubeconfig.Config{}, &clientcmd.ConfigOverrides{
			ClusterInfo: kubeconfig.Cluster{Server: k.APIServerList[0], CertificateAuthority: k.APICertAuth},
			AuthInfo:    kubeconfig.AuthInfo{ClientCertificate: k.APIClientCert, ClientKey: k.APIClientKey},
		}).ClientConfig()
	default:
		api, err = rest.InClusterConfig()
	}
	if err != nil {
		return nil, err
	}
	if api.BearerTokenFile != "" {
		api.BearerToken = "" // The client reads the file, and a rotated token is no reason for a new watch.
	}
	return api, nil
}
