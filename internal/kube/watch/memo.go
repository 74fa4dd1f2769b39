package watch

import (
	"net/netip"
	"strings"

	"github.com/puzpuzpuz/xsync/v3"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// maxExtended bounds a namespace's extended profiles, of which relabelling a pod makes ever new ones.
const maxExtended = 1024

// memo is what has been worked out under one policy. Nothing in it expires: each
// event removes what it outdates. The Cluster's lock guards all but reads of identities.
type memo struct {
	policy     *policy.Policy
	identities *xsync.MapOf[netip.Addr, *engine.Identity] // of addresses that pods claim
	reviews    map[*egress.Object]map[*policy.Profile]*policy.Extension
	extended   map[*namespace]map[selection]*policy.Profile
}

// selection is a profile with some EgressPolicies. Pods that have the same one share its rules.
type selection struct {
	profile  *policy.Profile
	policies string // their names
}

func newMemo(p *policy.Policy) *memo {
	return &memo{
		policy:     p,
		identities: xsync.NewMapOf[netip.Addr, *engine.Identity](),
		reviews:    map[*egress.Object]map[*policy.Profile]*policy.Extension{},
		extended:   map[*namespace]map[selection]*policy.Profile{},
	}
}

func (m *memo) forgetPod(p *pod) {
	for _, addr := range p.addrs {
		m.identities.Delete(addr)
	}
}

func (m *memo) forgetPods(ns *namespace) {
	for _, p := range ns.pods {
		m.forgetPod(p)
	}
}

func (m *memo) forgetPolicy(ns *namespace, old *egress.Object) {
	delete(m.reviews, old)
	delete(m.extended, ns)
	m.forgetPods(ns)
}

// extend returns a pod's profile with the EgressPolicies that select it.
func (m *memo) extend(profile *policy.Profile, gateway *policy.Gateway, ns *namespace, p *pod) *policy.Profile {
	var names []string
	var extensions []*policy.Extension
	for _, o := range ns.admitted() {
		if o.Selector.Matches(labels.Set(p.labels)) {
			names = append(names, o.Name)
			extensions = append(extensions, m.review(profile, gateway, o))
		}
	}
	if extensions == nil {
		return profile
	}
	key := selection{profile, strings.Join(names, " ")}
	if extended := m.extended[ns][key]; extended != nil {
		return extended
	}
	if n := len(m.extended[ns]); n == 0 || n == maxExtended {
		m.extended[ns] = map[selection]*policy.Profile{}
	}
	m.extended[ns][key] = profile.Extend(extensions...)
	return m.extended[ns][key]
}

func (m *memo) review(profile *policy.Profile, gateway *policy.Gateway, o *egress.Object) *policy.Extension {
	if m.reviews[o] == nil {
		m.reviews[o] = map[*policy.Profile]*policy.Extension{}
	}
	if m.reviews[o][profile] == nil {
		extension := profile.Review(o.Request, gateway)
		extension.Refused = nil // The controller reports them.
		m.reviews[o][profile] = extension
	}
	return m.reviews[o][profile]
}
