package watch

import (
	"context"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Metadata returns a query's value for a label that does not describe its pod.
type Metadata func(ctx context.Context, label string) string

// Identifier tells who the clients of one guard block are.
type Identifier struct {
	cluster   *Cluster
	gateway   *policy.Gateway
	delegates bool
	metadata  Metadata // nil if a client's address alone decides who it is
}

// Identifier returns the identifier for a config.
func (c *Cluster) Identifier(conf *config.Config, metadata Metadata) *Identifier {
	i := &Identifier{cluster: c, gateway: conf.GatewayRules(), delegates: conf.Policy.Delegates()}
	for _, profile := range conf.Policy.Profiles {
		if slices.ContainsFunc(profile.Labels, func(l policy.LabelMatch) bool { return !strings.HasPrefix(l.Label, config.PodPrefix) }) {
			i.metadata = metadata
		}
	}
	return i
}

// Cluster returns what the identifier looks its clients up in.
func (i *Identifier) Cluster() *Cluster { return i.cluster }

// Ready reports whether the pods, their namespaces and the EgressPolicies are known.
// A guard that delegates nothing needs no right to read EgressPolicies.
func (i *Identifier) Ready() bool {
	feeds := &i.cluster.feeds
	return feeds[pods].listed.Load() && feeds[namespaces].listed.Load() &&
		(feeds[policies].listed.Load() || feeds[policies].forbidden.Load() && !i.delegates)
}

// Identify implements engine.Identifier. For a pod that has asked before, it takes no lock and allocates nothing.
func (i *Identifier) Identify(p *policy.Policy, client engine.Client) engine.Identity {
	c := i.cluster
	if m := c.memo.Load(); m.policy == p {
		if who, ok := m.identities.Load(client.Addr); ok {
			return *who
		}
	}
	// Until the policies are known, a pod would be without their deny rules.
	if !i.Ready() {
		return i.match(p, client, nil, nil, notListed)
	}
	c.mu.RLock()
	claimed := len(c.claims[client.Addr]) > 0
	c.mu.RUnlock()
	if !claimed {
		return i.match(p, client, nil, nil, unknownPod)
	}
	return i.identifyClaimed(p, client)
}

// What the audit line gives as the rule, for a client that is refused for want of a pod.
var (
	notListed        = verdict.Rule{Directive: verdict.RulePod, Pattern: "unknown: the cluster is not listed yet"}
	unknownPod       = verdict.Rule{Directive: verdict.RulePod, Pattern: "unknown: no pod has this address"}
	unknownNamespace = verdict.Rule{Directive: verdict.RulePod, Pattern: "unknown: its namespace is not listed"}
)

func closedBy(a egress.Admission) verdict.Rule {
	return verdict.Rule{Directive: verdict.RulePod, Pattern: "closed: the deny rules of " + a.Request.Source + " are past the namespace's budget"}
}

// ambiguous names the pods that claim one address. That happens when it is given out
// again while the first is stuck terminating, and when both are on the host's network.
func ambiguous(claims []*pod) verdict.Rule {
	names := make([]string, len(claims))
	for i, p := range claims {
		names[i] = p.String()
	}
	slices.Sort(names)
	text := "ambiguous: this address is claimed by " + names[0] + " and " + names[1]
	if len(names) > 2 {
		text += " and others"
	}
	return verdict.Rule{Directive: verdict.RulePod, Pattern: text}
}

func (i *Identifier) identifyClaimed(p *policy.Policy, client engine.Client) (who engine.Identity) {
	c := i.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.memo.Load()
	if m.policy != p {
		m = newMemo(p)
		c.memo.Store(m)
	}
	switch claims := c.claims[client.Addr]; len(claims) {
	case 0:
		return i.match(p, client, nil, nil, unknownPod)
	case 1:
		ns := c.namespaces[claims[0].Namespace]
		who = i.match(p, client, claims[0], ns, unknownNamespace)
		if who.Profile == nil {
			break
		}
		selecting := ns.selecting(claims[0])
		if at := slices.IndexFunc(selecting, func(a egress.Admission) bool { return a.Standing == egress.Closing }); at >= 0 {
			who.Profile, who.Why = nil, closedBy(selecting[at])
		} else {
			who.Profile = m.extend(who.Profile, i.gateway, ns, selecting)
		}
	default:
		who = i.match(p, client, nil, nil, ambiguous(claims))
	}
	if i.metadata == nil {
		remembered := who
		m.identities.Store(client.Addr, &remembered)
	}
	return who
}

// match finds the profile of a client whose pod, if it is known, is pod. If that depends on what is not known, why says so.
func (i *Identifier) match(p *policy.Policy, client engine.Client, pod *pod, ns *namespace, why verdict.Rule) (who engine.Identity) {
	var settled bool
	who.Profile, settled = p.Match(client.Addr, func(label string) (string, bool) {
		switch {
		case strings.HasPrefix(label, config.PodPrefix):
			return podValue(pod, ns, label)
		case client.Context == nil:
			return "", false
		default:
			return i.metadata(client.Context, label), true
		}
	})
	if pod != nil {
		who.Agent = pod.String()
	}
	if !settled {
		who.Pending, who.Why = true, why
	}
	return who
}

func podValue(p *pod, ns *namespace, label string) (value string, known bool) {
	if p == nil {
		return "", false
	}
	if key, ok := strings.CutPrefix(label, config.PodLabel); ok {
		return p.labels[key], true
	}
	if key, ok := strings.CutPrefix(label, config.PodNamespaceLabel); ok {
		return ns.labels[key], ns.exists
	}
	if label == config.PodName {
		return p.Name, true
	}
	return p.Namespace, true
}

// HasService reports whether host is the name of a Service that exists, or lies under one.
func (i *Identifier) HasService(p *policy.Policy, host verdict.Host) bool {
	service, ok := p.ServiceOf(host)
	if !ok {
		return false
	}
	c := i.cluster
	c.mu.RLock()
	defer c.mu.RUnlock()
	ns := c.namespaces[service.Namespace]
	return ns != nil && ns.services[service.Name]
}
