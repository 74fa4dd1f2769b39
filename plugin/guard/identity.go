package guard

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"strings"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/metadata"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// metadataIdentifier knows clients by what the block's plugins say of them.
type metadataIdentifier struct {
	collector dnsserver.MetadataCollector
	zone      string
	pods      podIndex // nil unless the kubernetes plugin knows them
}

// newIdentifier checks that the block's plugins supply the labels that its profiles need.
// It returns nil if no profile or audit line needs any.
func (g *Guard) newIdentifier() (engine.Identifier, error) {
	collector, _ := g.block.Handler("metadata").(dnsserver.MetadataCollector)
	pods, err := findPodIndex(g.block)
	if err != nil {
		return nil, err
	}
	needed := pods != nil && collector != nil
	g.byAddress = true
	for _, profile := range g.conf.Policy.Profiles {
		for _, match := range profile.Labels {
			supplier, _, _ := strings.Cut(match.Label, "/")
			if _, ok := g.block.Handler(supplier).(metadata.Provider); !ok || collector == nil {
				return nil, config.ErrorAt(match.At, "nothing supplies %s: add the metadata and %s plugins to this block", match.Label, supplier)
			}
			if supplier == "kubernetes" && pods == nil {
				return nil, config.ErrorAt(match.At, `nothing supplies %s: add "pods verified" to the kubernetes plugin`, match.Label)
			}
			needed, g.byAddress = true, g.byAddress && supplier == "kubernetes"
		}
	}
	if !needed {
		return nil, nil
	}
	return &metadataIdentifier{collector, g.block.Zone, pods}, nil
}

// Identify implements engine.Identifier.
func (m *metadataIdentifier) Identify(p *policy.Policy, client engine.Client) (who engine.Identity) {
	// A pod's labels are looked up anew, since the query may have waited for them or be none.
	ofPod := m.collector.Collect(context.Background(), request.Request{W: &call{client: client.Addr}, Req: new(dns.Msg).SetQuestion(m.zone, dns.TypeA)})
	if name := valueOf(ofPod, config.PodName); name != "" && m.pods != nil {
		if agent := valueOf(ofPod, config.PodNamespace) + "/" + name; agent == m.pods(client.Addr) {
			who.Agent = agent
		}
	}
	profile, settled := p.Match(client.Addr, func(label string) (string, bool) {
		switch {
		case strings.HasPrefix(label, config.PodPrefix):
			return valueOf(ofPod, label), who.Agent != ""
		case client.Context == nil:
			return "", false
		default:
			return valueOf(client.Context, label), true
		}
	})
	who.Profile, who.Pending = profile, !settled
	return who
}

func valueOf(ctx context.Context, label string) string {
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

// findPodIndex returns nil unless the block has the kubernetes plugin with "pods verified".
// It does not import the plugin, which would pull client-go into every build with a guard.
func findPodIndex(block *dnsserver.Config) (podIndex, error) {
	k := reflect.Indirect(reflect.ValueOf(block.Handler("kubernetes")))
	if k.Kind() != reflect.Struct {
		return nil, nil
	}
	if mode := k.FieldByName("podMode"); mode.IsValid() && mode.String() != "verified" {
		return nil, nil
	}
	var lookUp reflect.Value
	if conn := k.FieldByName("APIConn"); conn.IsValid() {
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
