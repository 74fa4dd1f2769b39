// Package proxy finds the host that a connection is for, asks the guard, dials and copies.
// It holds no rule, and never decrypts.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/workers"
)

const (
	// MaxConnections is the most that are open at once, where the limit on open files allows it.
	MaxConnections = 32768
	// maxRefusals bounds the connections beyond that, which are kept only to be told so.
	maxRefusals = 64
	// headTimeout is how long a client may take over a TLS hello or a request's head.
	headTimeout = 10 * time.Second
	// acceptPause is the wait after a failed accept, as when the process has no file left.
	acceptPause = 50 * time.Millisecond
	flushPoll   = time.Millisecond
)

// Guard is what the proxy asks and tells. Its methods are called from many goroutines.
type Guard interface {
	// Route judges a connection. It may wait for a resolution, and records nothing.
	Route(c *verdict.Connection) *verdict.Route
	// Revoked returns the denial of a route that was allowed and is so no longer, or nil. It must not wait.
	Revoked(r *verdict.Route) *verdict.Route
	// Record audits a decision that takes effect, and reports whether it could.
	Record(d *verdict.Decision) bool
	// Count adds bytes to a client's traffic.
	Count(t *verdict.Traffic)
	// Failed notes that an allowed host could not be reached.
	Failed(route *verdict.Route, err *DialError)
	// Warn logs a fault that the operator can mend. It may be called very often.
	Warn(err error)
}

// Entrance says how the connections of one listener arrive.
type Entrance struct {
	// Way is WayProxy for an HTTP proxy, WayGateway for a listener whose own port is the one that
	// the client wants, and WayFence or WayRun for a listener to which nftables redirects.
	Way verdict.Way
	// Client, if it is set, stands for every client, whatever source address the kernel chose.
	Client netip.Addr
}

// Proxy serves any number of listeners, which share its bounds.
type Proxy struct {
	limit    int
	slots    *quota.Quota
	refusals *quota.Quota
	pipes    *pipes
	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	running  sync.WaitGroup // accept loops and sessions

	mu        sync.Mutex
	listeners map[net.Listener]struct{} // nil once the proxy drains
	sessions  map[*session]struct{}
}

// New returns a proxy that has no listener yet. Close it.
func New() *Proxy { return newProxy(Limit()) }

func newProxy(limit int) *Proxy {
	p := &Proxy{
		limit:     limit,
		slots:     quota.New(limit),
		refusals:  quota.New(min(maxRefusals, limit)),
		pipes:     newPipes(min(maxPipes, limit/16)),
		listeners: map[net.Listener]struct{}{},
		sessions:  map[*session]struct{}{},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	go p.watch()
	return p
}

// Listen opens a listener for Serve. Either wildcard address stands for both families, as in a bind line.
func Listen(addr netip.AddrPort) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", addr.String())
}

// Serve accepts TCP connections in the background until the listener or the proxy is closed.
// Closing the listener leaves its connections open. It may belong to another network namespace.
func (p *Proxy) Serve(listener net.Listener, entrance Entrance, guard Guard) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listeners == nil {
		_ = listener.Close()
		return
	}
	p.listeners[listener] = struct{}{}
	p.running.Go(func() {
		p.accept(listener, entrance, guard)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, listener)
	})
}

func (p *Proxy) accept(listener net.Listener, entrance Entrance, guard Guard) {
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			p.admit(conn.(*net.TCPConn), entrance, guard)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			guard.Warn(err)
			time.Sleep(acceptPause)
		}
	}
}

// admit starts a session, within the client's share.
func (p *Proxy) admit(conn *net.TCPConn, entrance Entrance, guard Guard) {
	s, err := newSession(p, conn, entrance, guard)
	switch {
	case err != nil:
		newStream(conn).reset()
	case p.slots.Take(s.arrival.Client):
		p.enter(s, p.slots)
		workers.Go(s.serve)
	case p.refusals.Take(s.arrival.Client):
		p.enter(s, p.refusals)
		go s.refuseUnread(s.overLimit())
	default:
		s.record(s.overLimit())
		s.client.reset()
	}
}

func (s *session) overLimit() *verdict.Route {
	s.guard.Warn(fmt.Errorf("%s has its share of the %d connections that may be open, which is a quarter of the limit on open files or %d at most",
		s.arrival.Client, s.proxy.limit, MaxConnections))
	route := s.judgeAs(verdict.TooMany)
	route.Hint = "This client has as many connections open as it may."
	return route
}

func (p *Proxy) enter(s *session, share *quota.Quota) {
	s.share = share
	p.running.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions[s] = struct{}{}
	if p.ctx.Err() != nil {
		s.abort()
	}
}

func (p *Proxy) leave(s *session) {
	p.mu.Lock()
	delete(p.sessions, s)
	p.mu.Unlock()
	s.share.Return(s.arrival.Client)
	p.running.Done()
}

// Open returns the number of open connections.
func (p *Proxy) Open() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.sessions)
}

// Limit returns the most connections that may be open.
func Limit() int { return quota.WithinFileLimit(MaxConnections) }

// Drain closes the listeners, and returns once every connection has ended or ctx has.
func (p *Proxy) Drain(ctx context.Context) {
	p.closeListeners()
	ended := make(chan struct{})
	go func() {
		p.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
}

// Flush returns once every client has ended its side and all that it sent has been passed on, or ctx has ended.
func (p *Proxy) Flush(ctx context.Context) {
	// Two quiet looks in a row give the listeners time to accept what was waiting.
	for quiet := 0; quiet < 2 && ctx.Err() == nil; time.Sleep(flushPoll) {
		if quiet++; slices.ContainsFunc(p.snapshot(), func(s *session) bool { return !s.clientDone.Load() }) {
			quiet = 0
		}
	}
}

// Close closes the listeners and resets every connection. When it returns, all traffic has been counted.
func (p *Proxy) Close() {
	p.closeListeners()
	p.cancel()
	for _, s := range p.snapshot() {
		s.shutDown()
	}
	p.running.Wait()
	p.pipes.closeIdle()
}

func (p *Proxy) closeListeners() {
	p.mu.Lock()
	listeners := p.listeners
	p.listeners = nil
	p.mu.Unlock()
	for listener := range listeners {
		_ = listener.Close()
	}
}
