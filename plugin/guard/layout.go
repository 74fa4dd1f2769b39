package guard

import (
	"net"
	"net/netip"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/dnsguard/dnsguard/internal/fastpath"
)

// makers are the plugins that make or keep answers. Ahead of the guard, their answers would go unjudged.
var makers = []string{
	"local", "dns64", "siit", "cache", "hosts", "kubernetes", "k8s_external", "template", "file", "auto", "secondary", "etcd",
	"forward", "grpc", "route53", "azure", "clouddns", "nomad", "whoami", "erratic", "dynupdate", "transfer",
}

// skippable are the plugins ahead of the guard that the fast path may leave out.
// It keeps prometheus's counts itself, and reuses what metadata said of a client.
var skippable = []string{"metadata", "cancel", "prometheus", "errors"}

// listener is one address that CoreDNS serves, with the zones on it.
type listener struct {
	transport string
	addr      netip.AddrPort // :: for every wildcard
	zones     []zone
}

// zone is one key of a server block.
type zone struct {
	*dnsserver.Config
	guard *Guard // nil if the block has none
}

// listeners returns every listener of the Corefile. CoreDNS shows a plugin only
// its own block, so this asks for the others by their place. Asking past the
// end adds an empty one, which is harmless only once the servers are made.
func listeners(c caddy.Controller, guards []*Guard) ([]*listener, error) {
	var all []*listener
	for c.ServerBlockIndex, c.ServerBlockKeyIndex = 0, 0; dnsserver.GetConfig(&c).Zone != ""; c.ServerBlockIndex, c.ServerBlockKeyIndex = c.ServerBlockIndex+1, 0 {
		var guard *Guard
		if i := slices.IndexFunc(guards, func(g *Guard) bool { return g.block == dnsserver.GetConfig(&c) }); i >= 0 {
			guard = guards[i]
		}
		for ; dnsserver.GetConfig(&c).Zone != ""; c.ServerBlockKeyIndex++ {
			z := zone{dnsserver.GetConfig(&c), guard}
			for _, host := range z.ListenHosts {
				tcp, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(host, z.Port))
				if err != nil {
					return nil, err
				}
				addr := normalAddr(tcp.AddrPort())
				i := slices.IndexFunc(all, func(l *listener) bool { return l.transport == z.Transport && l.addr == addr })
				if i < 0 {
					i, all = len(all), append(all, &listener{transport: z.Transport, addr: addr})
				}
				all[i].zones = append(all[i].zones, z)
			}
		}
	}
	return all, nil
}

func normalAddr(addr netip.AddrPort) netip.AddrPort {
	ip := addr.Addr().Unmap()
	if !ip.IsValid() || ip.IsUnspecified() {
		ip = netip.IPv6Unspecified()
	}
	return netip.AddrPortFrom(ip, addr.Port())
}

// guard returns the first guard on the listener, or nil.
func (l *listener) guard() *Guard {
	for _, z := range l.zones {
		if z.guard != nil {
			return z.guard
		}
	}
	return nil
}

// has reports whether g serves a zone on the listener.
func (l *listener) has(g *Guard) bool {
	return slices.ContainsFunc(l.zones, func(z zone) bool { return z.guard == g })
}

// check finds the ways round a guard on this listener, and the ways back into it.
func (l *listener) check() error {
	for _, z := range l.zones {
		if z.guard == nil && l.guard() != nil {
			return errorAt(l.guard().conf.at, "the block for %s shares %s with this guard but has none, so its names would go unjudged: add a guard to it, or move its plugins into this block", z.Zone, l.addr)
		} else if z.guard == nil {
			continue
		}
		next, _ := z.guard.block.Handler("forward").(*forward.Forward)
		for ; next != nil; next, _ = next.Next.(*forward.Forward) {
			for _, proxy := range next.List() {
				if addr, err := netip.ParseAddrPort(proxy.Addr()); err == nil && l.receives(addr) {
					return errorAt(z.guard.conf.at, "the upstream %s is this guard's own address, as when resolv.conf names the guard: give forward the real resolver's address", addr)
				}
			}
		}
	}
	return nil
}

// receives reports whether a packet to addr would come to this listener.
func (l *listener) receives(addr netip.AddrPort) bool {
	ip, own := addr.Addr().Unmap(), l.addr.Addr()
	if addr.Port() != l.addr.Port() {
		return false
	} else if !own.IsUnspecified() {
		return ip == own || ip.IsUnspecified() && own.IsLoopback()
	}
	return ip.IsUnspecified() || isOwn(ip)
}

// isOwn reports whether an address is one of this network namespace's.
func isOwn(ip netip.Addr) bool {
	local, _ := net.InterfaceAddrs() // Without them, loopback is still caught.
	return ip.IsLoopback() || slices.ContainsFunc(local, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.IP.Equal(ip.AsSlice())
	})
}

// pluginsAhead returns the names of the plugins before the guard in the chain.
func (g *Guard) pluginsAhead() (names []string) {
	for _, h := range g.block.Handlers() {
		if h.Name() == pluginName {
			break
		}
		names = append(names, h.Name())
	}
	return names
}

func (g *Guard) checkOrder() error {
	for _, name := range g.pluginsAhead() {
		if slices.Contains(makers, name) {
			return errorAt(g.conf.at, "this build runs %s ahead of the guard, so its answers would go unjudged: remove it from the block, or move it below guard in plugin.cfg", name)
		}
	}
	return nil
}

// obstacle returns why replies on this listener must pass through CoreDNS's chain, or "".
func (l *listener) obstacle() string {
	z := l.zones[0]
	names := z.guard.pluginsAhead()
	for _, name := range names {
		if !slices.Contains(skippable, name) {
			return "the " + name + " plugin must see every query"
		}
	}
	switch {
	case len(l.zones) > 1 || z.Zone != ".":
		return "it serves other zones than the root alone"
	case len(z.FilterFuncs) > 0 || z.guard.ahead != len(names):
		return "a view or another plugin must see every query"
	case !z.guard.identity.byAddress:
		return "a profile depends on metadata of the query"
	default:
		return l.socketObstacle()
	}
}

// socketObstacle returns why CoreDNS's own sockets must read this listener's queries, or "".
func (l *listener) socketObstacle() string {
	switch {
	case l.transport != transport.DNS:
		return "it serves " + l.transport
	case l.decorated() || slices.ContainsFunc(l.zones, func(z zone) bool { return z.ProxyProtoConnPolicy != nil || len(z.TsigSecret) > 0 }):
		return "another plugin works on its sockets"
	case !fastpath.Supported || l.addr.Port() == 0:
		return "it needs Linux and a fixed port"
	default:
		return ""
	}
}

// decorated reports whether another plugin has the hook through which the guard learns its server.
func (l *listener) decorated() bool {
	return slices.ContainsFunc(l.zones, func(z zone) bool { return z.guard.decorated })
}
