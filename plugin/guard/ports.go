package guard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fastpath"
)

// port is one plain DNS listener, as one deployment serves it.
type port struct {
	on      *listener
	fast    bool // its queries may skip the plugins ahead of the guard
	attach  sync.Once
	serving chan struct{} // closed once server and fronts are set

	server *dnsserver.Server
	fronts map[fastpath.Protocol]*front
}

// front is the guard's own sockets for one protocol, which take the traffic of CoreDNS's.
type front struct {
	listener fastpath.Listener // taken over from before a reload, or opened by serve
	binding  *fastpath.Binding // nil if it could not be opened
}

// planPorts gives each listener the fronts that are safe, and takes over those of before.
func (d *deployment) planPorts() error {
	for _, l := range d.listeners {
		g := l.guard()
		if g == nil || l.transport != transport.DNS {
			continue
		}
		if err := checkUnused(l.addr); err != nil {
			return errorAt(g.conf.at, "%w", err)
		}
		why := l.obstacle()
		p := &port{on: l, fast: why == "", serving: make(chan struct{}), fronts: map[fastpath.Protocol]*front{}}
		if p.fast {
			p.fronts[fastpath.UDP] = new(front)
		} else {
			log.Infof("No fast path on %s: %s", l.addr, why)
		}
		if l.socketObstacle() == "" { // for its bounds, even with no fast answers
			p.fronts[fastpath.TCP] = new(front)
		}
		for proto, f := range p.fronts {
			if old := d.before.port(l.addr).front(proto); old != nil {
				f.listener = old.listener
			}
		}
		if !l.decorated() { // or attach is never called
			d.ports[l.addr] = p
		}
	}
	return nil
}

func (d *deployment) port(addr netip.AddrPort) *port {
	if d == nil {
		return nil
	}
	return d.ports[addr]
}

// portOf returns the port on the address of server, or nil.
func (d *deployment) portOf(server *dnsserver.Server) *port {
	tcp, err := net.ResolveTCPAddr("tcp", strings.TrimPrefix(server.Addr, transport.DNS+"://"))
	if err != nil {
		return nil
	}
	return d.port(normalAddr(tcp.AddrPort()))
}

// attach is CoreDNS's hook for decorating UDP writers. It decorates nothing: the
// call is how a plugin learns its server, and that the instance has bound all its ports.
func (d *deployment) attach(server *dnsserver.Server) dns.DecorateWriter {
	if p := d.portOf(server); p != nil {
		p.attach.Do(func() { p.serve(server) })
	}
	return nil
}

// settle waits for the instance's servers, which CoreDNS starts in the background.
// From then on the ports do not change: one that is later still gets no fast path.
func (d *deployment) settle() {
	for _, p := range d.ports {
		waitFor(reloadPatience, p.attached)
		p.attach.Do(func() { close(p.serving) })
	}
}

func (p *port) serve(server *dnsserver.Server) {
	defer close(p.serving)
	p.server = server
	for proto, f := range p.fronts {
		var handler fastpath.Handler = newPlainHandler(server)
		if p.fast {
			handler = newFastHandler(p.on.guard(), server, proto)
		}
		if f.listener != nil {
			f.binding = f.listener.Use(handler)
			continue
		}
		var err error
		if f.listener, f.binding, err = fastpath.Open(proto, p.on.addr.String(), max(1, p.on.zones[0].NumSockets), handler); err != nil {
			log.Warningf("CoreDNS's own %s socket on %s keeps some or all of its queries: %v", proto, p.on.addr, err)
		}
	}
}

// front returns the front that serves a protocol, or nil. The port may be nil.
func (p *port) front(proto fastpath.Protocol) *front {
	if p == nil || !p.attached() || p.fronts[proto] == nil || p.fronts[proto].binding == nil {
		return nil
	}
	return p.fronts[proto]
}

func (p *port) attached() bool {
	select {
	case <-p.serving:
		return true
	default:
		return false
	}
}

// checkUnused fails if another process serves addr. CoreDNS would share the port
// with it in silence, and some queries would meet that process's policy.
func checkUnused(addr netip.AddrPort) error {
	for _, instance := range caddy.Instances() {
		for _, server := range instance.Servers() {
			if local, ok := server.LocalAddr().(*net.UDPAddr); ok && local.Port == int(addr.Port()) {
				return nil // It is this process, from before a reload.
			}
		}
	}
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err == nil {
		return conn.Close()
	} else if errors.Is(err, syscall.EADDRINUSE) && !caddy.IsUpgrade() {
		return fmt.Errorf("%s is already in use: stop the other server, or choose another port or bind address", addr)
	}
	return nil // CoreDNS reports it when it binds.
}
