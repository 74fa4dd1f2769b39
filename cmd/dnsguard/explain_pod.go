package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/kubernetes"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/watch"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// clusterView is the cluster of one guard block, for explain. It is nil for a block that watches none.
type clusterView struct {
	source   *watch.Source
	domain   verdict.Host
	settings *engine.Settings
}

func (in *inspection) clusterOf(settings *engine.Settings) (*clusterView, error) {
	for _, block := range in.chain.guards.PodBlocks {
		if in.plan.Blocks[block.Index].Config != settings.Config {
			continue
		}
		server, err := apiServerOf(block.Kubernetes)
		if err != nil {
			return nil, err
		}
		source, err := watch.Connect(server)
		domain := strings.TrimSuffix(block.Kubernetes.(*kubernetes.Kubernetes).Zones[0], ".")
		return &clusterView{source, verdict.Host(domain), settings}, err
	}
	return nil, nil
}

// expand returns the Service that a pod's search list would find for a short name, or else the
// target as it is. The namespace is the pod's, or "" for any pod.
func (c *clusterView) expand(ctx context.Context, target verdict.Target, namespace string) (verdict.Target, []row) {
	if c == nil || target.Addr.IsValid() || target.Host.Under(c.domain) {
		return target, nil
	}
	search := []verdict.Host{"svc." + c.domain, c.domain}
	if namespace != "" {
		search = slices.Insert(search, 0, verdict.Host(namespace)+".svc."+c.domain)
	}
	for _, suffix := range search {
		full := target.Host + "." + suffix
		name, ok := c.settings.Policy.ServiceOf(full)
		if !ok {
			continue
		}
		service, err := c.source.Service(ctx, name)
		if err != nil {
			clog.Warningf("Cannot tell whether %s is the short name of a Service: %v", target.Host, err)
			break
		}
		// Only a headless Service has names below its own, apart from SRV records.
		if service == nil || full != name.Host && service.Spec.ClusterIP != core.ClusterIPNone {
			continue
		}
		expansion := row{"search", fmt.Sprintf("in a pod, %s is short for a Service's name", target.Host)}
		if target.Port == 0 && len(service.Spec.Ports) == 1 {
			target.Port = uint16(service.Spec.Ports[0].Port)
		}
		return verdict.Target{Host: full, Port: target.Port}, []row{expansion}
	}
	return target, nil
}

func (x *explainer) explainPod(ctx context.Context, c *clusterView, pod string, target verdict.Target) (code int, err error) {
	namespace, name, _ := strings.Cut(pod, "/")
	switch {
	case validation.IsDNS1123Label(namespace) != nil || validation.IsDNS1123Subdomain(name) != nil:
		return 0, fmt.Errorf("%q does not name a pod: write -pod NAMESPACE/NAME", pod)
	case c == nil:
		return 0, errors.New(`this guard knows no pods: -pod needs the kubernetes plugin and a profile with a "from metadata kubernetes/client-..." line`)
	}
	view, err := c.source.ViewPod(ctx, types.NamespacedName{Namespace: namespace, Name: name}, c.settings.Config, c.settings.Policy)
	if err != nil {
		return 0, err
	}
	guards, err := c.source.GuardAddresses(ctx)
	if err != nil {
		return 0, err
	}
	if gateway := c.settings.Config.Gateway; gateway != nil {
		for _, addr := range gateway.Addrs {
			guards = append(guards, addr.String())
		}
	}
	target, expansion := c.expand(ctx, target, namespace)
	e := x.explain(view.Identity, target)
	advice := advise(e)
	var service *core.Service
	if name, ok := c.settings.Policy.ServiceOf(target.Host); ok {
		if service, err = c.source.Service(ctx, name); err != nil {
			return 0, err
		}
	}
	manifest, notes, err := manifestFor(e, view.Pod, service, advice)
	if err != nil {
		return 0, err
	}
	printRows(os.Stdout, slices.Concat(podRows(view, guards), expansion, e.rows(), advice, notes))
	if manifest != "" {
		fmt.Print("\n---\n", manifest)
	}
	return e.exitCode(), nil
}

// podRows says who the pod is. Its owners chose the text of its rules, so that is quoted.
func podRows(view *watch.PodView, guards []string) []row {
	where := ", which has no address now"
	if len(view.Addrs) > 0 {
		where = " at " + view.Addrs[0].String()
	}
	rows := []row{{"pod", view.Pod.Namespace + "/" + view.Pod.Name + where}, {"dns", dnsOf(&view.Pod.Spec, guards)}}
	if view.Pod.Spec.HostNetwork {
		rows = append(rows, note("the pod is on the host's network, so it shares its address with the node and no NetworkPolicy binds it"))
	}
	if len(view.Policies) == 0 {
		rows = append(rows, row{"policy", "no EgressPolicy selects the pod"})
	}
	for _, p := range view.Policies {
		rows = append(rows, row{"policy", p.Name})
		if p.Err != nil {
			rows = append(rows, row{"", p.Err.Error()})
		}
		for _, r := range p.Refused {
			rows = append(rows, row{"", fmt.Sprintf("%s %q is left out: %s", r.Directive, r.Word, r.Text)})
		}
	}
	return rows
}

func dnsOf(pod *core.PodSpec, guards []string) string {
	const fix = ": make the pod anew with dnsPolicy None and the guard as its only nameserver"
	if pod.DNSPolicy != core.DNSNone || pod.DNSConfig == nil {
		return fmt.Sprintf("does not point at the guard, since dnsPolicy is %s%s", pod.DNSPolicy, fix)
	}
	servers := strings.Join(pod.DNSConfig.Nameservers, " and ")
	others := slices.DeleteFunc(slices.Clone(pod.DNSConfig.Nameservers), func(s string) bool { return slices.Contains(guards, s) })
	switch {
	case len(guards) == 0:
		return "points at " + servers + "; no Service has the chart's label, so check that this is the guard"
	case len(others) > 0:
		return "does not point at the guard alone, but at " + strings.Join(others, " and ") + fix
	default:
		return "points at the guard, " + servers
	}
}
