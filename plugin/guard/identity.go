package guard

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"strings"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// PodBlock is a guard block whose clients are pods. Until a server gives it an
// Identifier, every client whose profile depends on its pod is refused.
type PodBlock struct {
	Index      int            // in Corefile.Blocks
	Kubernetes plugin.Handler // the block's plugin, which says how to reach the cluster
}

// identify checks that something supplies the labels that a block's profiles need. It returns
// the block's identifier, which is nil if none is needed or if the server is to watch its pods.
func (f *Corefile) identify(g *Guard, parsed caddyfile.ServerBlock, serverWatches bool) (engine.Identifier, error) {
	collector, _ := g.block.Handler("metadata").(dnsserver.MetadataCollector)
	kubernetes, verified := g.block.Handler("kubernetes"), verifiesPods(parsed)
	needsPods := false
	g.byAddress = true
	for _, profile := range g.conf.Policy.Profiles {
		for _, match := range profile.Labels {
			supplier, _, _ := strings.Cut(match.Label, "/")
			_, supplied := g.block.Handler(supplier).(metadata.Provider)
			ofPod := supplier == "kubernetes"
			switch {
			case ofPod && serverWatches && kubernetes == nil:
				return nil, config.ErrorAt(match.At, "nothing supplies %s: add the kubernetes plugin to this block", match.Label)
			case ofPod && serverWatches:
			case strings.HasPrefix(match.Label, config.PodNamespaceLabel):
				return nil, config.ErrorAt(match.At, "nothing in this build supplies %s: run the dnsguard binary, which watches namespaces", match.Label)
			case !supplied || collector == nil:
				return nil, config.ErrorAt(match.At, "nothing supplies %s: add the metadata and %s plugins to this block", match.Label, supplier)
			case ofPod && !verified:
				return nil, config.ErrorAt(match.At, `nothing supplies %s: add "pods verified" to the kubernetes plugin`, match.Label)
			}
			needsPods = needsPods || ofPod
			g.byAddress = g.byAddress && ofPod
		}
	}
	delegates := g.conf.Policy.Delegates()
	namesAgents := verified && collector != nil
	switch {
	case delegates && (kubernetes == nil || !serverWatches):
		return nil, config.ErrorAt(g.conf.At, "a profile has a delegate line, but nothing reads EgressPolicies: that takes the dnsguard binary, and the kubernetes plugin in this block")
	case serverWatches && (needsPods || delegates || namesAgents):
		f.PodBlocks = append(f.PodBlocks, PodBlock{len(f.Blocks), kubernetes})
		return nil, nil
	case namesAgents:
		pods, err := findPodIndex(kubernetes)
		return &metadataIdentifier{collector, g.block.Zone, pods}, err
	case !g.byAddress:
		return &metadataIdentifier{collector, g.block.Zone, nil}, nil
	default:
		return nil, nil
	}
}

// verifiesPods reports whether the block has the kubernetes plugin with "pods verified".
func verifiesPods(block caddyfile.ServerBlock) bool {
	tokens := block.Tokens["kubernetes"]
	for i := 1; i < len(tokens); i++ {
		if tokens[i-1].Text == "pods" && tokens[i].Text == "verified" {
			return true
		}
	}
	return false
}

// metadataIdentifier knows clients by what the block's plugins say of them.
type metadataIdentifier struct {
	collector dnsserver.MetadataCollector
	zone      string
	pods      podIndex // nil unless the kubernetes plugin knows them
}

// Identify implements engine.Identifier.
func (m *metadataIdentifier) Identify(p *policy.Policy, client engine.Client) (who engine.Identity) {
	// A pod's labels are looked up anew, since the query may have waited for them or be none.
	ofPod := m.collector.Collect(context.Background(), request.Request{W: &call{client: client.Addr}, Req: new(dns.Msg).SetQuestion(m.zone, dns.TypeA)})
	if name := MetadataValue(ofPod, config.PodName); name != "" && m.pods != nil {
		if agent := MetadataValue(ofPod, config.PodNamespace) + "/" + name; agent == m.pods(client.Addr) {
			who.Agent = agent
		}
	}
	profile, settled := p.Match(client.Addr, func(label string) (string, bool) {
		switch {
		case strings.HasPrefix(label, config.PodPrefix):
			return MetadataValue(ofPod, label), who.Agent != ""
		case client.Context == nil:
			return "", false
		default:
			return MetadataValue(client.Context, label), true
		}
	})
	who.Profile, who.Pending = profile, !settled
	return who
}

// MetadataValue returns the value that a plugin has set for a label in the context of a query.
func MetadataValue(ctx context.Context, label string) string {
	if f := metadata.ValueFunc(ctx, label); f != nil {
		return f()
	}
	return ""
}

// podIndex returns the one pod that has an address, as namespace/name, or else "".
//
// Two pods claim an address when it is given out again while the first is stuck
// terminating, and when both are on the host's network. The kubernetes plugin
// then describes either, at random.
type podIndex func(netip.Addr) string

type pod interface {
	GetNamespace() string
	GetName() string
}

// findPodIndex is for a stock CoreDNS build. It calls the plugin's exported APIConn.PodIndex by
// name, since to import the plugin would pull client-go into every build with a guard.
func findPodIndex(kubernetes plugin.Handler) (podIndex, error) {
	var lookUp reflect.Value
	if conn := reflect.Indirect(reflect.ValueOf(kubernetes)).FieldByName("APIConn"); conn.IsValid() {
		lookUp = conn.MethodByName("PodIndex")
	}
	if !lookUp.IsValid() {
		return nil, errors.New("this build's kubernetes plugin has no pod index that the guard can read")
	}
	return func(addr netip.Addr) string {
		found := lookUp.Call([]reflect.Value{reflect.ValueOf(addr.String())})[0]
		if found.Len() != 1 {
			return ""
		}
		only := found.Index(0).Interface().(pod)
		return only.GetNamespace() + "/" + only.GetName()
	}, nil
}
