// Package guard is the CoreDNS plugin of dnsguard. It decides which names a
// client may ask and which addresses it may be told, and records each decision.
//
// It is an adapter: it turns a Corefile into the blocks of the process's service,
// hands that service each query, and gives it the next plugin as its upstream.
package guard

import (
	"context"
	"sync/atomic"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/service"
)

const pluginName = "guard"

// Guard is the plugin of one server block.
type Guard struct {
	conf  *config.Config
	block *dnsserver.Config
	index int      // of the block in its Corefile
	ahead []string // the plugins before the guard in the chain
	next  plugin.Handler

	// Set once all the Corefile's plugins are chained.
	dns64     bool
	byAddress bool // nothing in a query but its source decides the profile

	inForce    atomic.Pointer[service.Guard]
	server     atomic.Pointer[dnsserver.Server]
	complained atomic.Int64 // when an upstream failure was last logged
}

// Name implements plugin.Handler.
func (g *Guard) Name() string { return pluginName }

// Ready implements ready.Readiness. That plugin starts first, and would otherwise
// let a pod's agent start before the fence is active, or send pods to a replica that does not know them.
func (g *Guard) Ready() bool {
	inForce := g.inForce.Load()
	if inForce == nil {
		return false
	}
	cluster, watched := inForce.Settings().Identifier.(engine.Cluster)
	return !watched || cluster.Ready()
}

// ServeDNS implements plugin.Handler. It writes every reply itself, and so
// returns success even for SERVFAIL: the server would write a second one.
func (g *Guard) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if depth, own := ctx.Value(depthKey{}).(int); own {
		return g.reenter(ctx, depth, w, r)
	}
	if g.server.Load() == nil {
		server, _ := ctx.Value(dnsserver.Key{}).(*dnsserver.Server)
		g.server.Store(server)
	}
	inForce := g.inForce.Load()
	if inForce == nil {
		return dns.RcodeServerFailure, nil
	}
	return dns.RcodeSuccess, inForce.Answer(ctx, w, r, (&request.Request{W: w, Req: r}).Size())
}
