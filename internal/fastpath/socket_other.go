//go:build !linux

package fastpath

import (
	"net"

	"github.com/miekg/dns"
)

// socketsPerPort is one, since only Linux spreads a port's packets over its sockets.
const socketsPerPort = 1

// socket is served by the DNS library, on the normal path: batches need Linux.
type socket struct{ conn *net.UDPConn }

func (s *socket) prepare() error { return nil }

func (s *socket) serve(l *Listener) {
	server := &dns.Server{PacketConn: s.conn, UDPSize: maxQuery}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
		h := l.acquire()
		defer h.release()
		h.Normal.ServeDNS(w, r)
	})
	go func() { _ = server.ActivateAndServe() }() // It ends when the socket is closed.
}
