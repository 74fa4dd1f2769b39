package fence

import (
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	// maxRelayed bounds the queries in flight, each of which holds a socket.
	maxRelayed = 512
	// relayTimeout is longer than any stub resolver waits.
	relayTimeout = 30 * time.Second
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// relay carries queries to a guard that listens in only one address family from
// the other, since the kernel cannot redirect across families.
type relay struct {
	guard    atomic.Pointer[netip.AddrPort]
	inFlight atomic.Int32

	servers   []*dns.Server
	listening map[netip.Addr][]redirect // by loopback address
}

// redirects returns where port 53 is to be redirected. It leaves out a family in which
// nothing can listen, as where IPv6 is off; port 53 is then closed in that family.
func (r *relay) redirects(listeners []netip.AddrPort) []redirect {
	if len(listeners) == 0 {
		return nil
	}
	var all []redirect
	for _, loopback := range loopbacks {
		if to, ok := listenerFor(loopback, listeners); ok {
			all = append(all, redirect{udp, to}, redirect{tcp, to})
			continue
		}
		r.guard.Store(&listeners[0])
		all = append(all, r.listen(loopback)...)
	}
	return all
}

// listenerFor returns the first listener in the family of loopback.
func listenerFor(loopback netip.Addr, listeners []netip.AddrPort) (netip.AddrPort, bool) {
	i := slices.IndexFunc(listeners, func(l netip.AddrPort) bool {
		return l.Addr().IsUnspecified() || l.Addr().Is4() == loopback.Is4()
	})
	switch {
	case i < 0:
		return netip.AddrPort{}, false
	case listeners[i].Addr().IsUnspecified():
		return netip.AddrPortFrom(loopback, listeners[i].Port()), true
	default:
		return listeners[i], true
	}
}

// listen serves on free ports of loopback, from the first call on.
func (r *relay) listen(loopback netip.Addr) []redirect {
	if listening, ok := r.listening[loopback]; ok {
		return listening
	}
	anyPort := netip.AddrPortFrom(loopback, 0)
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(anyPort))
	if err != nil {
		return nil
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(anyPort))
	if err != nil {
		_ = packets.Close()
		return nil
	}
	for _, server := range []*dns.Server{{PacketConn: packets, UDPSize: dns.DefaultMsgSize}, {Listener: streams}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = r, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		r.servers = append(r.servers, server)
	}
	if r.listening == nil {
		r.listening = map[netip.Addr][]redirect{}
	}
	r.listening[loopback] = []redirect{
		{udp, packets.LocalAddr().(*net.UDPAddr).AddrPort()},
		{tcp, streams.Addr().(*net.TCPAddr).AddrPort()},
	}
	return r.listening[loopback]
}

// ServeDNS asks the guard over the transport that the query came by.
func (r *relay) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	if r.inFlight.Add(1) <= maxRelayed {
		client := dns.Client{Net: w.LocalAddr().Network(), Timeout: relayTimeout}
		if answer, _, err := client.Exchange(query, r.guard.Load().String()); err == nil {
			reply, answer.Compress = answer, true
		}
	}
	r.inFlight.Add(-1)
	_ = w.WriteMsg(reply)
}

// close does not wait for the queries in flight.
func (r *relay) close() {
	for _, server := range r.servers {
		go func() { _ = server.Shutdown() }()
	}
}
