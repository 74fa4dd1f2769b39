package service

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// proxyAddr is one listener that a proxy or gateway line asks for.
type proxyAddr struct {
	way  verdict.Way // which is also the line's first word
	addr netip.AddrPort
}

// proxyListener stays open for as long as its address is in the config, so that a reload refuses no connection.
type proxyListener struct {
	net.Listener
	guard *connectionGuard
}

type proxyListeners map[proxyAddr]*proxyListener

// planProxy returns the listeners that blocks ask for, each with the index of its block.
func planProxy(all blocks) (map[proxyAddr]int, error) {
	planned := map[proxyAddr]int{}
	for i, b := range all {
		for _, want := range b.proxyAddrs() {
			word := string(want.way)
			if !want.addr.Addr().IsLoopback() {
				if err := b.Config.CheckClientsLimited(word); err != nil {
					return nil, err
				}
			}
			if j, taken := planned[want]; taken && all.areNeighbours(i, j) {
				continue // one listener serves the zones of both
			}
			for other, j := range planned {
				if overlap(want.addr, other.addr) {
					return nil, config.ErrorAt(b.Config.Lines[word], "%s cannot listen on %s, since the %s line at %s has %s: give each an address or port of its own",
						word, want.addr, other.way, all[j].Config.Lines[string(other.way)], other.addr)
				}
			}
			planned[want] = i
		}
	}
	return planned, nil
}

func overlap(a, b netip.AddrPort) bool {
	return a.Port() == b.Port() && (a.Addr() == b.Addr() || a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
}

// proxyAddrs returns the block's listeners. A sandbox's guard has none but those that it is handed.
func (b *Block) proxyAddrs() (addrs []proxyAddr) {
	if b.Config.Sandbox {
		return nil
	}
	for _, addr := range b.Config.Proxy {
		addrs = append(addrs, proxyAddr{verdict.WayProxy, addr})
	}
	if b.Config.Gateway == nil {
		return addrs
	}
	ports := []uint16{verdict.HTTPPort, verdict.HTTPSPort}
	for _, r := range b.Config.Gateway.Ports {
		for port := int(r.First); port <= int(r.Last); port++ {
			ports = append(ports, uint16(port))
		}
	}
	for _, bound := range b.bindAddrs() {
		for _, port := range ports {
			addrs = append(addrs, proxyAddr{verdict.WayGateway, netip.AddrPortFrom(bound, port)})
		}
	}
	return addrs
}

// bindAddrs returns each address on which the block answers DNS, or only the wildcard if that is among them.
func (b *Block) bindAddrs() (addrs []netip.Addr) {
	for _, r := range b.Routes {
		if addr := r.Addr.Addr(); addr.IsUnspecified() {
			return []netip.Addr{addr}
		} else if !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// isNeighbour reports whether two routes share a listener and a view, so that only the zone chooses between them.
func (r Route) isNeighbour(other Route) bool {
	r.Zone = other.Zone
	return r == other
}

func (all blocks) areNeighbours(i, j int) bool {
	return slices.ContainsFunc(all[i].Routes, func(r Route) bool { return slices.ContainsFunc(all[j].Routes, r.isNeighbour) })
}

// neighbourFor returns the block with the narrowest zone that holds name, among those that answer where block i does, or -1.
func (all blocks) neighbourFor(i int, name string) int {
	if all[i].Routes == nil {
		return i
	}
	found, longest := -1, -1
	for j := range all {
		for _, r := range all[j].Routes {
			zone := strings.TrimSuffix(r.Zone, ".")
			holds := zone == "" || name == zone || verdict.Host(name).Under(verdict.Host(zone))
			if holds && len(zone) > longest && slices.ContainsFunc(all[i].Routes, r.isNeighbour) {
				found, longest = j, len(zone)
			}
		}
	}
	return found
}

// openProxy opens the plan's listeners that are not open yet, and returns all of them.
func (s *Service) openProxy(plan *Plan) (proxyListeners, error) {
	next := proxyListeners{}
	for want, i := range plan.proxy {
		if next[want] = s.proxy.listeners[want]; next[want] != nil {
			continue
		}
		listener, err := proxy.Listen(want.addr)
		if err != nil {
			delete(next, want)
			next.closeExcept(s.proxy.listeners)
			return nil, config.ErrorAt(plan.Blocks[i].Config.Lines[string(want.way)], "%s: %w", want.way, s.explainListen(want.addr, err))
		}
		next[want] = &proxyListener{listener, &connectionGuard{service: s, addr: want}}
	}
	return next, nil
}

// applyProxy serves the listeners of openProxy, and closes the others. Their connections go on.
func (s *Service) applyProxy(next proxyListeners, st *state) {
	old := s.proxy.listeners
	for want, l := range next {
		l.guard.owner.Store(st.guards[st.proxy[want]])
		if old[want] == nil {
			s.proxy.get().Serve(l.Listener, proxy.Entrance{Way: want.way}, l.guard)
		}
	}
	old.closeExcept(next)
	s.proxy.listeners = next
}

func (all proxyListeners) closeExcept(kept proxyListeners) {
	for want, l := range all {
		if kept[want] == nil {
			_ = l.Close()
		}
	}
}

// explainListen adds the way to mend a listener's error, where there is one.
func (s *Service) explainListen(addr netip.AddrPort, err error) error {
	ours := slices.ContainsFunc(slices.Collect(maps.Keys(s.proxy.listeners)), func(open proxyAddr) bool { return overlap(addr, open.addr) })
	switch {
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w: give the guard CAP_NET_BIND_SERVICE, or lower the sysctl net.ipv4.ip_unprivileged_port_start", err)
	case ours:
		return fmt.Errorf("%w: the old config has that port on another address, so this change takes a restart", err)
	}
	return err
}
