package watch

import (
	"net/netip"
	"strings"

	"github.com/puzpuzpuz/xsync/v3"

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
	reviews    map[*egress.Object]map[review]*policy.Extension
	extended   map[*namespace]map[selection]*policy.Profile
}

// review is what an object's rules depend on beside itself.
type review struct {
	profile  *policy.Profile
	standing egress.Standing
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
		reviews:    map[*egress.Object]map[review]*policy.Extension{},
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

// extend returns a profile with those EgressPolicies of a namespace that select one pod.
func (m *memo) extend(profile *policy.Profile, gateway *policy.Gateway, ns *namespace, selecting []egress.Admission) *policy.Profile {
	var names []string
	var extensions []*policy.Extension
	for _, a := range selecting {
		if rules := a.Rules(); len(rules.Allow)+len(rules.Deny) > 0 {
			names = append(names, a.Name)
			extensions = append(extensions, m.review(profile, gateway, a))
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

func (m *memo) review(profile *policy.Profile, gateway *policy.Gateway, a egress.Admission) *policy.Extension {
	if m.reviews[a.Object] == nil {
		m.reviews[a.Object] = map[review]*policy.Extension{}
	}
	reviews, key := m.reviews[a.Object], review{profile, a.Standing}
	if reviews[key] == nil {
		reviews[key] = profile.Review(a.Rules(), gateway)
		reviews[key].Refused = nil // The controller reports them.
	}
	return reviews[key]
}
