package service

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// proxiedSpans returns where the name in a connection decides.
func proxiedSpans(p *policy.Policy) (spans []fence.Span) {
	for _, span := range p.Profiles[0].Public() {
		spans = append(spans, fence.Span{First: span.First, Last: span.Last, Ports: verdict.WebPorts()})
	}
	return spans
}

// redirectListeners are the proxy's listeners to which the fence redirects: one for each family that has loopback.
type redirectListeners []*net.TCPListener

func listenForRedirects() (redirectListeners, error) {
	v4, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, fmt.Errorf("the fence's proxy: %w", err)
	}
	v6, err := net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback})
	if err != nil {
		return redirectListeners{v4}, nil //nolint:nilerr // IPv6 is off, and the fence keeps its web ports closed.
	}
	return redirectListeners{v4, v6}, nil
}

func (all redirectListeners) addrs() (addrs []netip.AddrPort) {
	for _, l := range all {
		addr := l.Addr().(*net.TCPAddr).AddrPort()
		addrs = append(addrs, netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()))
	}
	return addrs
}

func (all redirectListeners) close() {
	for _, l := range all {
		_ = l.Close()
	}
}

// fencedClient returns the address by which a redirected connection is judged. A program asks for a name from one
// address of the pod and connects from another, which no from line may match. Behind a fence they all have the same rules.
func (g *Guard) fencedClient(source netip.Addr) netip.Addr {
	hasProfile := func(addr netip.Addr) bool { return g.Settings().Identify(engine.Client{Addr: addr}).Profile != nil }
	if hasProfile(source) {
		return source
	}
	for _, own := range ownAddrs() {
		if hasProfile(own) {
			return own
		}
	}
	return source
}
