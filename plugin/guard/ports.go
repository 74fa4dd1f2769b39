package guard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fastpath"
)

// port is the fast path of one listener, as one deployment uses it.
type port struct {
	on      *listener
	attach  sync.Once
	serving chan struct{} // closed once the fields below are set

	listener *fastpath.Listener // nil if it could not be opened
	binding  *fastpath.Binding
}

// planPorts gives the fast path to each listener where it is safe, and takes over the sockets of before.
func (d *deployment) planPorts() error {
	for _, l := range d.listeners {
		g := l.guard()
		if g == nil || l.transport != transport.DNS {
			continue
		}
		if err := checkUnused(l.addr); err != nil {
			return errorAt(g.conf.at, "%w", err)
		}
		if why := l.obstacle(); why != "" {
			log.Infof("No fast path on %s: %s", l.addr, why)
			continue
		}
		p := &port{on: l, serving: make(chan struct{})}
		if old := d.before.port(l.addr); old != nil && waitFor(reloadPatience, old.attached) {
			p.listener = old.listener
		}
		d.ports[l.addr] = p
	}
	return nil
}

func (d *deployment) port(addr netip.AddrPort) *port {
	if d == nil {
		return nil
	}
	return d.ports[addr]
}

// attach is CoreDNS's hook for decorating UDP writers. It decorates nothing: the
// call is how a plugin learns its server, and that the instance has bound all its ports.
func (d *deployment) attach(server *dnsserver.Server) dns.DecorateWriter {
	tcp, err := net.ResolveTCPAddr("tcp", server.Addr[len(transport.DNS+"://"):])
	if err != nil {
		return nil
	}
	if p := d.port(normalAddr(tcp.AddrPort())); p != nil {
		p.attach.Do(func() { p.serve(server) })
	}
	return nil
}

func (p *port) serve(server *dnsserver.Server) {
	defer close(p.serving)
	handler := newFastHandler(p.on.guard(), server)
	if p.listener != nil {
		p.binding = p.listener.Use(handler)
		return
	}
	var err error
	if p.listener, p.binding, err = fastpath.Open(p.on.addr.String(), max(1, p.on.zones[0].NumSockets), handler); err != nil {
		log.Warningf("The fast path on %s gets few queries or none: %v", p.on.addr, err)
	}
}

// open reports whether the fast path serves this port.
func (p *port) open() bool { return p.attached() && p.listener != nil }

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
