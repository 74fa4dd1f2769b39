package engine

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// identityPoll is short beside the time that a new pod takes to appear in a watch.
	identityPoll    = 20 * time.Millisecond
	maxUnidentified = 4096
)

// SandboxClient is the client that a sandbox's command is judged as, whichever of its addresses it asks from.
var SandboxClient = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Client is who a question comes from.
type Client struct {
	Addr netip.Addr
	// Context is that of the query, for an Identifier that reads metadata from it. It may be nil.
	Context context.Context
	// As, if it is set, is the client's identity whatever its address. It is for explaining a policy.
	As *Identity
}

// Identity is who a client is under one policy. Its zero value is refused.
type Identity struct {
	Profile *policy.Profile // nil if none matches
	Agent   string
	// Why is what the audit line gives as the rule, if there is no profile.
	Why verdict.Rule
	// Pending says that there is no profile yet, since the client's pod is not known. The question waits for it.
	Pending bool
}

// Identifier knows more about clients than their addresses.
type Identifier interface {
	// Identify is called for every question, and must not wait.
	Identify(p *policy.Policy, client Client) Identity
}

// Cluster is an Identifier that watches a Kubernetes cluster.
type Cluster interface {
	Identifier
	// Ready reports whether it knows the pods and their policies.
	Ready() bool
	// HasService reports whether host is the name of a Service that exists, or lies under one.
	HasService(p *policy.Policy, host verdict.Host) bool
}

// NamesService reports whether host is known to be the name of a Service, or to lie under one.
func (s *Settings) NamesService(host verdict.Host) bool {
	cluster, watched := s.Identifier.(Cluster)
	return watched && cluster.HasService(s.Policy, host)
}

// Identify returns who a client is.
func (s *Settings) Identify(client Client) (who Identity) {
	if s.Config.Sandbox {
		client.Addr = SandboxClient
	}
	switch {
	case client.As != nil:
		who = *client.As
	case s.Identifier != nil:
		who = s.Identifier.Identify(s.Policy, client)
	default:
		who.Profile, _ = s.Policy.Match(client.Addr, noLabels)
	}
	who.Agent = cmp.Or(who.Agent, s.Config.AgentID)
	return who
}

func noLabels(string) (value string, known bool) { return "", false }

// awaitIdentity waits up to the timeout for a client to become known, and reports whether it did.
func (e *Engine) awaitIdentity(client Client) bool {
	if !e.unidentified.Take(client.Addr) {
		return false
	}
	defer e.unidentified.Return(client.Addr)
	for deadline := time.Now().Add(e.Settings().Config.Timeout); time.Now().Before(deadline); {
		time.Sleep(identityPoll)
		if !e.Settings().Identify(client).Pending {
			return true
		}
	}
	return false
}
