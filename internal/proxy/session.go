package proxy

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// session is one client connection, and the server connection that it leads to at the moment.
type session struct {
	proxy   *Proxy
	guard   Guard
	share   *quota.Quota
	client  *stream
	arrival verdict.Connection // what is known before the first byte

	halvesDone atomic.Int32
	clientDone atomic.Bool // the direction from the client has ended
	broken     atomic.Bool // a copy failed, so both sides get a reset

	mu     sync.Mutex
	server *stream
	// routes are where the server connection leads and, in a tunnel, the name that was last seen inside.
	routes  [2]*verdict.Route
	aborted bool
}

var errNotRedirected = errors.New("the listener was dialled directly")

func newSession(p *Proxy, conn *net.TCPConn, entrance Entrance, guard Guard) (*session, error) {
	s := &session{proxy: p, guard: guard, client: newStream(conn)}
	s.arrival = verdict.Connection{Way: entrance.Way, Client: entrance.Client, Protocol: verdict.TCP}
	if !entrance.Client.IsValid() {
		s.arrival.Client = addrPort(conn.RemoteAddr()).Addr()
	}
	local := addrPort(conn.LocalAddr())
	switch entrance.Way {
	case verdict.WayProxy:
	case verdict.WayGateway:
		s.arrival.Target.Port = local.Port()
	default:
		dialled := originalDestination(s.client.raw, local)
		if dialled == local {
			return nil, errNotRedirected // to follow it would be to dial this listener, again and again
		}
		s.arrival.Dialled, s.arrival.Target.Port = dialled.Addr(), dialled.Port()
	}
	return s, nil
}

func addrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	a := tcp.AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port())
}

// serve takes a connection from its first byte on. Every path from here ends in one call of finish.
func (s *session) serve() {
	if s.arrival.Way == verdict.WayProxy {
		s.client.expectWithin(headTimeout)
		s.serveHTTP(s.arrival, nil)
		return
	}
	switch route := s.judgeAs(verdict.Unread); {
	case route.NeedsName:
		s.serveByName(s.arrival, nil)
	case route.Denied():
		s.refuseUnread(route)
	default:
		s.record(route)
		if s.connect(route, toldByReset) {
			s.relay()
		}
	}
}

// serveByName reads the name from the client's first bytes, and judges that. In a
// tunnel the server is connected already, and has been sent nothing.
func (s *session) serveByName(c verdict.Connection, tunnel *verdict.Route) {
	s.client.expectWithin(headTimeout)
	first, err := sniff(s.client)
	if len(s.client.pending) == 0 && !isTimeout(err) {
		s.recordTunnel(tunnel, verdict.TCP)
		s.finish() // it left without a word, as a probe of the port does
		return
	}
	c.Evidence = verdict.NoName
	switch {
	case first == startsHTTP:
		s.serveHTTP(c, tunnel)
	case first == startsTLS:
		s.serveTLS(c, tunnel)
	case first == startsSSH && c.Target.Port == verdict.HTTPSPort:
		s.serveSSH(c, tunnel)
	default:
		s.refuse(s.judge(c), toldByReset)
	}
}

func (s *session) serveTLS(c verdict.Connection, tunnel *verdict.Route) {
	c.Protocol = verdict.TLS
	if hello := readHello(s.client); hello.named {
		hello.target.Port = c.Target.Port
		c.Evidence, c.Target, c.ECH = verdict.Name, hello.target, hello.ech
	}
	route := s.judge(c)
	if route.Denied() {
		s.refuse(route, toldByAlert)
		return
	}
	s.record(route)
	if tunnel != nil {
		s.seenInside(tunnel, route)
	} else if !s.connect(route, toldByAlert) {
		return
	}
	s.client.expectNothing()
	s.relay()
}

// serveSSH lets SSH on port 443 go by address. A banner can also be read as an HTTP request
// for any host, so the server is sent none of it until it has shown that it speaks SSH.
func (s *session) serveSSH(c verdict.Connection, tunnel *verdict.Route) {
	route := tunnel
	if tunnel == nil {
		route = s.judgeAs(verdict.SSHBanner)
		if route.Denied() {
			s.refuse(route, toldByReset)
			return
		}
		if err := s.dial(route, dialRoute); err != nil {
			s.record(route)
			s.fail(route, err, toldByReset)
			return
		}
	}
	s.server.expectWithin(headTimeout)
	if first, _ := sniff(s.server); first != startsSSH {
		s.refuse(s.judge(c), toldByReset)
		return
	}
	s.record(route)
	s.server.expectNothing()
	s.client.expectNothing()
	s.relay()
}

// serveTunnel answers a CONNECT request.
func (s *session) serveTunnel(c verdict.Connection) {
	c.Protocol = verdict.TCP
	route := s.judge(c)
	if route.Denied() {
		s.refuse(route, toldByResponse)
		return
	}
	err := s.dial(route, dialRoute)
	if err == nil {
		_, _ = s.client.conn.Write(established) // a client that has gone is noticed by the next read
	}
	switch {
	case err != nil:
		s.record(route)
		s.fail(route, err, toldByResponse)
	case route.NeedsName:
		s.serveByName(c, route) // which records it, once the protocol is known
	default:
		s.record(route)
		s.relay()
	}
}

var established = []byte("HTTP/1.1 200 Connection established\r\n\r\n")

// seenInside notes an allowed name inside a tunnel. The tunnel's own host gets a line if it is another.
func (s *session) seenInside(tunnel, inner *verdict.Route) {
	if inner.Host == tunnel.Host {
		return
	}
	s.recordTunnel(tunnel, inner.Protocol)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.routes[1] = inner
}

func (s *session) recordTunnel(tunnel *verdict.Route, protocol verdict.Protocol) {
	if tunnel != nil {
		route := *tunnel
		route.Protocol = protocol
		s.record(&route)
	}
}

func (s *session) judgeAs(evidence verdict.Evidence) *verdict.Route {
	c := s.arrival
	c.Evidence = evidence
	return s.judge(c)
}

func (s *session) judge(c verdict.Connection) *verdict.Route {
	return s.guard.Route(&c)
}

// record audits a route. What cannot be recorded is not allowed, as when a reload has just removed the guard.
func (s *session) record(route *verdict.Route) {
	if !s.guard.Record(&route.Decision) && !route.Denied() {
		s.abort()
	}
}

// connect dials a route. If that fails it tells the client, finishes the session and reports false.
func (s *session) connect(route *verdict.Route, how telling) bool {
	err := s.dial(route, dialRoute)
	if err != nil {
		s.fail(route, err, how)
	}
	return err == nil
}

// attach makes server the session's server connection.
func (s *session) attach(server *stream, route *verdict.Route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.server, s.routes[0] = server, route
	if s.aborted {
		server.reset()
	}
}

// detach closes the server connection, if there is one, and counts its last bytes.
func (s *session) detach() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		_ = s.server.tcp.Close()
		s.countLocked()
		s.server, s.routes = nil, [2]*verdict.Route{}
	}
}

func (s *session) countLocked() {
	route := s.routes[0]
	if route == nil {
		return
	}
	traffic := verdict.Traffic{
		Client: route.Client, Agent: route.Agent, Profile: route.Profile, Host: route.Host, Port: route.Port,
		Sent: s.server.written.Swap(0), Received: s.client.written.Swap(0),
	}
	if traffic.Sent > 0 || traffic.Received > 0 {
		counted := traffic // only this copy is allocated, so an idle connection makes no garbage
		s.guard.Count(&counted)
	}
}

// abort resets both connections. The session's goroutines then fail, and finish it.
func (s *session) abort() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abortLocked()
}

func (s *session) abortLocked() {
	s.aborted = true
	s.broken.Store(true)
	s.client.reset()
	if s.server != nil {
		s.server.reset()
	}
}

// shutDown is abort, except that a server still gets all that a client sent before it hung up.
func (s *session) shutDown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil && s.clientDone.Load() && !s.broken.Load() {
		_ = s.server.tcp.Close()
	}
	s.abortLocked()
}

// finish releases all that the session holds.
func (s *session) finish() {
	if s.broken.Load() {
		s.abort()
	}
	s.detach()
	_ = s.client.tcp.Close()
	s.proxy.leave(s)
}
