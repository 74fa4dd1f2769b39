package guard

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/forward"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/service"
)

// skippable are the plugins ahead of the guard that a server's fast path may leave
// out, if it keeps prometheus's counts itself.
var skippable = []string{"metadata", "cancel", "prometheus", "errors"}

// Listener is one address that a Corefile serves.
type Listener struct {
	Transport string
	Addr      netip.AddrPort // :: for every wildcard
	// Servers are the addresses by which CoreDNS names its servers here: a wildcard has several spellings.
	Servers []string
	zones   []zone
}

// zone is one key of a server block.
type zone struct {
	*dnsserver.Config
	guard  *Guard // nil if the block has none
	server string // one of the listener's Servers
}

// listeners returns every listener of the Corefile. CoreDNS shows a plugin only
// its own block, so this asks for the others by their place. Asking past the
// end adds an empty one, which is harmless only once the servers are made.
func listeners(c caddy.Controller, guards []*Guard) (all []*Listener, err error) {
	key := func(block, key int) *dnsserver.Config {
		c.ServerBlockIndex, c.ServerBlockKeyIndex = block, key
		return dnsserver.GetConfig(&c)
	}
	for i := 0; key(i, 0).Zone != ""; i++ {
		var guard *Guard
		if at := slices.IndexFunc(guards, func(g *Guard) bool { return g.index == i }); at >= 0 {
			guard = guards[at]
		}
		for j := 0; key(i, j).Zone != "" && err == nil; j++ {
			all, err = addZone(all, zone{Config: key(i, j), guard: guard})
		}
	}
	return all, err
}

func addZone(all []*Listener, z zone) ([]*Listener, error) {
	for _, host := range z.ListenHosts {
		tcp, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(host, z.Port))
		if err != nil {
			return nil, err
		}
		ip := tcp.AddrPort().Addr().Unmap()
		if !ip.IsValid() || ip.IsUnspecified() {
			ip = netip.IPv6Unspecified()
		}
		addr := netip.AddrPortFrom(ip, uint16(tcp.Port))
		i := slices.IndexFunc(all, func(l *Listener) bool { return l.Transport == z.Transport && l.Addr == addr })
		if i < 0 {
			i, all = len(all), append(all, &Listener{Transport: z.Transport, Addr: addr})
		}
		l := all[i]
		z.server = z.Transport + "://" + tcp.String()
		l.zones = append(l.zones, z)
		if !slices.Contains(l.Servers, z.server) {
			l.Servers = append(l.Servers, z.server)
		}
	}
	return all, nil
}

// guard returns the first guard on the listener, or nil.
func (l *Listener) guard() *Guard {
	for _, z := range l.zones {
		if z.guard != nil {
			return z.guard
		}
	}
	return nil
}

// checkSpellings finds a block that would miss its queries. CoreDNS tells addresses apart by
// how they are written, so it neither joins the zones of two spellings nor sees that they collide.
func (l *Listener) checkSpellings() error {
	type place struct {
		block  *dnsserver.Config
		server string
	}
	served, unfiltered := map[place]bool{}, map[string]*dnsserver.Config{}
	for _, z := range l.zones {
		served[place{z.Config, z.server}] = true
	}
	for _, z := range l.zones {
		if slices.ContainsFunc(l.Servers, func(server string) bool { return !served[place{z.Config, server}] }) {
			return fmt.Errorf("%s are one socket, on which the block for %s would miss queries: give the blocks on this port the same bind line, or none", strings.Join(l.Servers, " and "), z.Zone)
		}
		if len(z.FilterFuncs) > 0 {
			continue
		}
		if first := unfiltered[z.Zone]; first != nil && first != z.Config {
			return fmt.Errorf("two blocks serve %s on %s, and only one would get its queries: remove one, or give it another address", z.Zone, l.Addr)
		}
		unfiltered[z.Zone] = z.Config
	}
	return nil
}

// check finds the ways round a guard on this listener, and the ways back into it.
func (l *Listener) check() error {
	first := l.guard()
	if first == nil {
		return nil
	}
	for _, z := range l.zones {
		if z.guard == nil {
			return config.ErrorAt(first.conf.At, "the block for %s shares %s with this guard but has none, so its names would go unjudged: add a guard to it, or move its plugins into this block", z.Zone, l.Addr)
		}
		next, _ := z.guard.block.Handler("forward").(*forward.Forward)
		for ; next != nil; next, _ = next.Next.(*forward.Forward) {
			for _, proxy := range next.List() {
				if addr, err := netip.ParseAddrPort(proxy.Addr()); err == nil && l.receives(addr) {
					return config.ErrorAt(z.guard.conf.At, "the upstream %s is this guard's own address, as when resolv.conf names the guard: give forward the real resolver's address", addr)
				}
			}
		}
	}
	return nil
}

// receives reports whether a packet to addr would come to this listener.
func (l *Listener) receives(addr netip.AddrPort) bool {
	ip, own := addr.Addr().Unmap(), l.Addr.Addr()
	switch {
	case addr.Port() != l.Addr.Port():
		return false
	case own.IsUnspecified():
		return ip.IsUnspecified() || service.IsOwn(ip)
	default:
		return ip == own || ip.IsUnspecified() && own.IsLoopback()
	}
}

// TLSConfig returns what the tls plugin set up for the listener, or nil.
func (l *Listener) TLSConfig() *tls.Config { return l.zones[0].TLSConfig }

// SetServer gives the listener's guards the server through which later plugins look up
// CNAME targets. A guard otherwise learns it from its first query.
func (l *Listener) SetServer(server *dnsserver.Server) {
	for _, z := range l.zones {
		if z.guard != nil {
			z.guard.server.CompareAndSwap(nil, server)
		}
	}
}

// Shortcut returns the guard that may answer the listener's queries without the plugins
// ahead of it, and the names of those. If no guard may, obstacle says why, unless there is none.
func (l *Listener) Shortcut() (g *service.Guard, skipped []string, obstacle string) {
	z := l.zones[0]
	if z.guard == nil {
		return nil, nil, ""
	}
	skipped = z.guard.ahead
	for _, name := range skipped {
		if !slices.Contains(skippable, name) {
			return nil, nil, "the " + name + " plugin must see every query"
		}
	}
	switch {
	case len(l.zones) > 1 || z.Zone != ".":
		return nil, nil, "it serves other zones than the root alone"
	case len(z.FilterFuncs) > 0:
		return nil, nil, "a view must see every query"
	case !z.guard.byAddress:
		return nil, nil, "a profile depends on metadata of the query"
	default:
		return z.guard.inForce.Load(), skipped, ""
	}
}
