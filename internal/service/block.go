package service

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Block is what one guard is made from.
type Block struct {
	Config   *config.Config
	Upstream cache.Exchange
	// UpstreamID changes when the upstream does. What the old one said is then kept only for min_ttl.
	UpstreamID string
	Identifier engine.Identifier // nil if a client's address alone decides its profile
	// Routes is where its queries come from. A lone guard with none judges every name.
	Routes []Route
	// Widening is only for a sandbox, whose lists are not read again.
	Widening policy.Widening
}

// Route is one zone on one listener.
type Route struct {
	Zone      string         // with the final dot
	Transport string         // "dns" for UDP and TCP, "tls", and so on
	Addr      netip.AddrPort // :: for every wildcard
	View      string
}

// PlainDNS is the Transport of UDP and TCP.
const PlainDNS = "dns"

type blocks []Block

// indexFor returns the block of the narrowest zone that holds name, or -1.
func (all blocks) indexFor(name string) int {
	found, longest := -1, 0
	for i := range all {
		if all[i].Routes == nil {
			return i
		}
		for _, r := range all[i].Routes {
			if len(r.Zone) > longest && (r.Zone == "." || dns.IsSubDomain(r.Zone, name)) {
				found, longest = i, len(r.Zone)
			}
		}
	}
	return found
}

// sandboxed reports whether the clients are a sandbox's. Lists are then read only once, since those may be able to write them.
func (all blocks) sandboxed() bool {
	return slices.ContainsFunc(all, func(b Block) bool { return b.Config.Sandbox })
}

// main returns the block that judges bare addresses: that of the root zone, or else the first.
func (all blocks) main() int { return max(0, all.indexFor(".")) }

// successor returns the block that takes over all that is left of old's routes, or -1.
// If two blocks share them, a query under way could meet the rules of the wrong one.
func (all blocks) successor(old *Block) int {
	found := -1
	for i := range all {
		shares := slices.ContainsFunc(all[i].Routes, func(r Route) bool { return slices.Contains(old.Routes, r) })
		switch {
		case !shares && (old.Routes != nil || all[i].Routes != nil):
		case found >= 0:
			return -1
		default:
			found = i
		}
	}
	return found
}
