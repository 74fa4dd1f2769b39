package client

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"time"
)

const (
	// attemptDelay is the head start that each address has on the next, from RFC 8305.
	attemptDelay = 250 * time.Millisecond
	// dialTimeout is that of [net/http.DefaultTransport].
	dialTimeout = 30 * time.Second
)

// DialContext checks address, a host and a port, and connects to an address in the verdict.
// No other lookup is made. The network is "tcp", "tcp4" or "tcp6".
func (g *Guard) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if network != "tcp" && network != "tcp4" && network != "tcp6" {
		return nil, net.UnknownNetworkError(network)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, err
	}
	v, err := g.CheckHost(ctx, address)
	if err != nil {
		return nil, err
	}
	addrs := dialOrder(network, v.Addrs)
	if len(addrs) == 0 {
		return nil, &net.AddrError{Err: "no address for " + network, Addr: v.Host}
	}
	return dialFirst(ctx, addrs, v.Port)
}

// dialOrder alternates the families that network takes, so that a dead one costs one delay.
func dialOrder(network string, addrs []netip.Addr) []netip.Addr {
	var v4, v6, order []netip.Addr
	for _, addr := range addrs {
		switch addr = addr.Unmap(); {
		case addr.Is4() && network != "tcp6":
			v4 = append(v4, addr)
		case addr.Is6() && network != "tcp4":
			v6 = append(v6, addr)
		}
	}
	for i := range max(len(v4), len(v6)) {
		if i < len(v4) {
			order = append(order, v4[i])
		}
		if i < len(v6) {
			order = append(order, v6[i])
		}
	}
	return order
}

// dialFirst tries the next address whenever one fails or is slow, and keeps the first connection.
func dialFirst(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type attempt struct {
		conn net.Conn
		err  error
	}
	attempts, returned := make(chan attempt), make(chan struct{})
	defer close(returned)
	try := func(addr netip.Addr) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, port).String())
		select {
		case attempts <- attempt{conn, err}:
		case <-returned:
			if err == nil {
				_ = conn.Close()
			}
		}
	}

	var firstErr error
	for started, failed := 0, 0; failed < len(addrs); {
		var slow <-chan time.Time
		if started < len(addrs) {
			go try(addrs[started])
			started++
			slow = time.After(attemptDelay)
		}
		select {
		case <-slow:
		case a := <-attempts:
			if a.err == nil {
				return a.conn, nil
			}
			failed++
			firstErr = cmp.Or(firstErr, a.err)
		}
	}
	return nil, firstErr
}
