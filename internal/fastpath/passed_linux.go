package fastpath

import (
	"bytes"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

// maxPassed is how many packets may wait for the normal path; more are dropped, as by a full socket.
const maxPassed = 4096

// passedConn feeds the packets that the fast path passed on to a dns.Server,
// so that odd and broken ones meet the very code that they meet in CoreDNS.
type passedConn struct {
	local   net.Addr
	packets chan *passed
	closed  chan struct{}
	once    sync.Once
}

// passed is one packet. As a net.Addr it carries its way back through the dns.Server.
type passed struct {
	*net.UDPAddr
	parcel
	query []byte
}

func newPassedConn(local net.Addr) *passedConn {
	return &passedConn{local: local, packets: make(chan *passed, maxPassed), closed: make(chan struct{})}
}

func (c *passedConn) push(s *socket, r *route, query []byte) {
	from := net.UDPAddrFromAddrPort(netip.AddrPortFrom(r.client(), r.port()))
	select {
	case c.packets <- &passed{from, parcel{socket: s, route: *r}, bytes.Clone(query)}:
	default:
	}
}

func (c *passedConn) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		select {
		case p := <-c.packets:
			return copy(b, p.query), p, nil
		case <-c.closed:
			if len(c.packets) == 0 {
				return 0, nil, net.ErrClosed
			}
		}
	}
}

func (c *passedConn) WriteTo(b []byte, to net.Addr) (int, error) {
	p := to.(*passed)
	p.pack(b)
	return len(b), p.socket.send(p.message[:])
}

func (c *passedConn) Close() error {
	c.once.Do(func() { close(c.closed) })
	return nil
}

func (c *passedConn) LocalAddr() net.Addr { return c.local }

// The server sets deadlines only to notice its own shutdown, which Close sees to.
func (c *passedConn) SetDeadline(time.Time) error      { return nil }
func (c *passedConn) SetReadDeadline(time.Time) error  { return nil }
func (c *passedConn) SetWriteDeadline(time.Time) error { return nil }

// passedWriter shows plugins the *net.UDPAddr that they expect.
type passedWriter struct{ dns.ResponseWriter }

func (w passedWriter) RemoteAddr() net.Addr { return w.ResponseWriter.RemoteAddr().(*passed).UDPAddr }
