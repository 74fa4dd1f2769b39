package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

// endpoint is an address with its transport.
type endpoint struct {
	transport string
	addr      netip.AddrPort
}

func endpointOf(l *guard.Listener) endpoint { return endpoint{l.Transport, l.Addr} }

// sockets is all that one chain listens on.
type sockets struct {
	// kept has those of plain DNS and TLS, which stay open for as long as their address is in the Corefile.
	kept     map[endpoint]*fastpath.Listener
	handlers []*fastpath.Handler
	others   []*otherServer
}

// otherServer is a server for HTTPS, gRPC or QUIC. It has sockets of its own, which a reload replaces.
type otherServer struct {
	caddy.Server
	stream  net.Listener
	packets net.PacketConn
}

// openSockets binds what ch needs beyond old's, but reads from nothing yet.
func openSockets(ch *chain, old *sockets) (*sockets, error) {
	s := &sockets{kept: map[endpoint]*fastpath.Listener{}}
	if err := s.open(ch, old); err != nil {
		s.close(old, 0)
		return nil, err
	}
	return s, nil
}

func (s *sockets) open(ch *chain, old *sockets) (err error) {
	for _, l := range ch.guards.Listeners {
		if ch.serverOf(l) == nil {
			continue
		}
		at := endpointOf(l)
		listener := old.kept[at]
		if listener == nil {
			if listener, err = listen(at, s.hasPort(at.addr.Port()) || old.hasPort(at.addr.Port())); err != nil {
				return err
			}
		}
		s.kept[at] = listener
	}
	for _, server := range ch.servers {
		if streamServer(server) != nil {
			continue
		}
		other := &otherServer{Server: server}
		s.others = append(s.others, other)
		if other.stream, err = server.Listen(); err != nil {
			return err
		}
		if other.packets, err = server.ListenPacket(); err != nil {
			return err
		}
	}
	return nil
}

func (s *sockets) hasPort(port uint16) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.kept)), func(e endpoint) bool { return e.addr.Port() == port })
}

// listen binds an endpoint. The kernel would share its port in silence with another
// process of this user, and some queries would then meet that one's policy.
func listen(at endpoint, portIsOurs bool) (*fastpath.Listener, error) {
	addr := at.addr.String()
	if at.addr.Addr().IsUnspecified() { // This spelling also works where there is no IPv6.
		addr = ":" + strconv.Itoa(int(at.addr.Port()))
	}
	forTLS := at.transport == transport.TLS
	if !portIsOurs && (inUse(net.Listen("tcp", addr)) || !forTLS && inUse(net.ListenPacket("udp", addr))) {
		return nil, fmt.Errorf("%s is already in use: stop the other server, or choose another port or bind address", at.addr)
	}
	return fastpath.Listen(addr, forTLS)
}

func inUse(probe io.Closer, err error) bool {
	if err == nil {
		_ = probe.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

// serve gives all further queries to ch.
func (s *sockets) serve(ch *chain) {
	for _, l := range ch.guards.Listeners {
		if listener := s.kept[endpointOf(l)]; listener != nil {
			h := newHandler(l, ch.serverOf(l))
			s.handlers = append(s.handlers, h)
			listener.Use(h)
		}
	}
	// These end with an error when their sockets are closed.
	for _, other := range s.others {
		go func() { _ = other.Serve(other.stream) }()
		go func() { _ = other.ServePacket(other.packets) }()
	}
}

// adopt has h serve plain DNS on sockets that are bound already.
func (s *sockets) adopt(streams []*net.TCPListener, packets []*net.UDPConn, h *fastpath.Handler) error {
	s.kept, s.handlers = map[endpoint]*fastpath.Listener{}, []*fastpath.Handler{h}
	for i, stream := range streams {
		listener, err := fastpath.New(stream, packets[i])
		if err != nil {
			return err
		}
		s.kept[endpoint{transport.DNS, stream.Addr().(*net.TCPAddr).AddrPort()}] = listener
		listener.Use(h)
	}
	return nil
}

// stopReading takes no more queries on the sockets that next does not keep.
func (s *sockets) stopReading(next *sockets) {
	for at, listener := range s.kept {
		if next.kept[at] == nil {
			listener.Stop()
		}
	}
}

// drain waits up to timeout for the queries under way, and reports whether all were answered.
func (s *sockets) drain(timeout time.Duration) bool {
	for deadline := time.Now().Add(timeout); slices.ContainsFunc(s.handlers, (*fastpath.Handler).Busy); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// close closes the sockets that next does not keep. Connections get up to timeout for their last replies.
func (s *sockets) close(next *sockets, timeout time.Duration) {
	var closed sync.WaitGroup
	for at, listener := range s.kept {
		if next.kept[at] == nil {
			closed.Go(func() { listener.Close(timeout) })
		}
	}
	for _, other := range s.others {
		closed.Go(other.close)
	}
	closed.Wait()
}

// shutDown closes every socket, once guards have answered and recorded the queries under way.
func (s *sockets) shutDown(guards *service.Service) {
	none := new(sockets)
	s.stopReading(none)
	if !s.drain(exitDrain) {
		guards.Abort()
		s.drain(exitDrain / 10)
	}
	s.close(none, exitDrain/4)
}

// close also closes the sockets, since Stop misses a server that is still starting.
func (o *otherServer) close() {
	if server, ok := o.Server.(caddy.Stopper); ok {
		_ = server.Stop()
	}
	if o.stream != nil {
		_ = o.stream.Close()
	}
	if o.packets != nil {
		_ = o.packets.Close()
	}
}

// String lists the addresses.
func (s *sockets) String() string {
	var addrs []string
	for _, listener := range s.kept {
		addrs = append(addrs, listener.Addr().String())
	}
	for _, other := range s.others {
		if other.stream != nil {
			addrs = append(addrs, other.stream.Addr().String())
		} else {
			addrs = append(addrs, other.packets.LocalAddr().String())
		}
	}
	slices.Sort(addrs)
	return strings.Join(slices.Compact(addrs), ", ")
}
