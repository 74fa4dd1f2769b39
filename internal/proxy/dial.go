package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// dialTimeout covers all of a host's addresses, and the answer of a via proxy.
	dialTimeout = 15 * time.Second
	// attemptDelay is the head start of one address over the next, as RFC 8305 advises.
	attemptDelay = 250 * time.Millisecond
	// maxAttempts bounds the sockets that one connection has open while it dials.
	maxAttempts = 4
	// attemptTimeout makes room for the next address once that many are silent.
	attemptTimeout = 4 * time.Second
)

// Failure is why an allowed host could not be reached, as an error type of RFC 9209.
type Failure string

// The failures.
const (
	Refused     Failure = "connection_refused"
	TimedOut    Failure = "connection_timeout"
	Unroutable  Failure = "destination_ip_unroutable"
	OutOfFiles  Failure = "connection_limit_reached"
	Unavailable Failure = "destination_unavailable"
)

// DialError is the error of Dial. It never holds the credentials of a via proxy.
type DialError struct {
	Kind Failure
	Hint string // what the client may be told
	Err  error
}

func (e *DialError) Error() string { return e.Err.Error() }
func (e *DialError) Unwrap() error { return e.Err }

func dialError(err error) *DialError {
	e := &DialError{Kind: Unavailable, Err: err}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		e.Kind = Refused
	case errors.Is(err, context.DeadlineExceeded), isTimeout(err):
		e.Kind = TimedOut
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		e.Kind = Unroutable
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		e.Kind, e.Hint = OutOfFiles, "The guard has reached its limit on open files."
	}
	return e
}

// Dial connects to the host of an allowed route: to one of its addresses, or through a tunnel of its via proxy.
func Dial(ctx context.Context, route *verdict.Route) (net.Conn, error) {
	server, err := dialRoute(ctx, route)
	if err != nil {
		return nil, err
	}
	if len(server.pending) == 0 {
		return server.conn, nil
	}
	return readAheadConn{server.conn, server}, nil
}

// readAheadConn is a tunnel whose first bytes came with the via proxy's answer.
type readAheadConn struct {
	net.Conn
	from *stream
}

func (c readAheadConn) Read(p []byte) (int, error) { return c.from.Read(p) }

type dialFunc func(context.Context, *verdict.Route) (*stream, *DialError)

// dial connects the session to a route.
func (s *session) dial(route *verdict.Route, dial dialFunc) *DialError {
	server, err := dial(s.proxy.ctx, route)
	if err != nil {
		return err
	}
	if route.Via == nil && len(route.Addrs) > 1 {
		// A later policy is asked only about the address that is in use.
		route.Addrs = []netip.Addr{addrPort(server.tcp.RemoteAddr()).Addr()}
	}
	s.attach(server, route)
	return nil
}

func dialRoute(ctx context.Context, route *verdict.Route) (*stream, *DialError) {
	if route.Denied() || route.Via == nil && len(route.Addrs) == 0 {
		return nil, dialError(fmt.Errorf("%s has no address that may be dialled", route.HostPort()))
	}
	if route.Via != nil {
		return dialTunnel(ctx, route)
	}
	// On these ports the client is first to speak, unless the address alone decided.
	clientFirst := route.NeedsName || route.Protocol != verdict.TCP
	conn, err := dialAny(ctx, route.Addrs, route.Port, clientFirst)
	if err != nil {
		return nil, dialError(err)
	}
	return newStream(conn), nil
}

// dialAny tries the addresses in turn, and starts on the next when one fails or is slow. If all fail it returns the first error.
func dialAny(ctx context.Context, addrs []netip.Addr, port uint16, clientFirst bool) (socket, error) {
	if len(addrs) == 1 {
		return dialSocket(ctx, netip.AddrPortFrom(addrs[0], port), clientFirst, dialTimeout)
	}
	type attempt struct {
		conn socket
		err  error
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	results := make(chan attempt)
	try := func(addr netip.Addr, timeout time.Duration) {
		conn, err := dialSocket(ctx, netip.AddrPortFrom(addr, port), clientFirst, timeout)
		select {
		case results <- attempt{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}
	timeout := dialTimeout
	if len(addrs) > maxAttempts {
		timeout = attemptTimeout
	}
	var firstErr error
	for left, running := alternate(addrs), 0; len(left) > 0 || running > 0; {
		if len(left) > 0 && running < maxAttempts {
			go try(left[0], timeout)
			left, running = left[1:], running+1
		}
		select {
		case result := <-results:
			if result.err == nil {
				return result.conn, nil
			}
			if running--; firstErr == nil {
				firstErr = result.err
			}
		case <-time.After(attemptDelay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, firstErr
}

// alternate keeps the first address first and then takes turns between the families, so that a dead family costs one delay.
func alternate(addrs []netip.Addr) []netip.Addr {
	sameFamily := func(a netip.Addr) bool { return a.Is4() == addrs[0].Is4() }
	others := slices.DeleteFunc(slices.Clone(addrs), sameFamily)
	ordered := make([]netip.Addr, 0, len(addrs))
	for _, addr := range addrs {
		if sameFamily(addr) {
			next := min(1, len(others))
			ordered = append(append(ordered, addr), others[:next]...)
			others = others[next:]
		}
	}
	return append(ordered, others...)
}
