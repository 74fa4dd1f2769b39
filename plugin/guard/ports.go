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
	*fastpath.Listener
	guard   *Guard
	attach  sync.Once
	serving chan struct{}     // closed once the guard gets the packets
	binding *fastpath.Binding // set before that
}

// openPorts gives the fast path to each listener where it is safe, taking over the sockets of before.
func (d *deployment) openPorts() error {
	for _, l := range d.listeners {
		g := l.guard()
		if g == nil || l.transport != transport.DNS {
			continue
		}
		bound := boundSockets(l.addr)
		if err := checkUnused(l.addr); bound == 0 && err != nil && !caddy.IsUpgrade() {
			return errorAt(g.conf.at, "%w", err)
		}
		if why := l.obstacle(); why != "" {
			log.Infof("No fast path on %s: %s", l.addr, why)
			continue
		}
		p := &port{guard: g, serving: make(chan struct{})}
		if old := d.before.port(l.addr); old != nil {
			p.Listener = old.Listener
		} else if listener, err := fastpath.Open(l.addr.String(), bound); err == nil {
			p.Listener = listener
		} else {
			log.Warningf("No fast path on %s: %v", l.addr, err)
			continue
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
		p.attach.Do(func() {
			if p.binding, err = p.Use(newFastHandler(p.guard, server)); err != nil {
				log.Warningf("The fast path on %s gets only a share of the queries: %v", tcp, err)
			}
			close(p.serving)
		})
	}
	return nil
}

func (p *port) attached() bool {
	select {
	case <-p.serving:
		return true
	default:
		return false
	}
}

// boundSockets counts the UDP sockets that CoreDNS has on addr from before a reload.
func boundSockets(addr netip.AddrPort) (n int) {
	for _, instance := range caddy.Instances() {
		for _, server := range instance.Servers() {
			if local, ok := server.LocalAddr().(*net.UDPAddr); ok && normalAddr(local.AddrPort()) == addr {
				n++
			}
		}
	}
	return n
}

// checkUnused fails if another process serves addr. CoreDNS would share the port
// with it in silence, and some queries would meet that process's policy.
func checkUnused(addr netip.AddrPort) error {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(addr))
	if err == nil {
		return conn.Close()
	} else if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is already in use: stop the other server, or choose another port or bind address", addr)
	}
	return nil // CoreDNS reports it when it binds.
}
