//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// udpTransport hands each client's run of queries to the kernel as one buffer, which
// is cut into packets on arrival. That makes a query cheaper to send than to answer.
type udpTransport struct {
	fd      int
	in, out batch
	queries []byte
	sources [batchSize]sourceControl
}

// sourceControl is the control message that picks a packet's source address.
type sourceControl struct {
	unix.Cmsghdr
	unix.Inet4Pktinfo
}

func newUDPTransport(querySize int) (*udpTransport, error) {
	fd, err := listenUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	if err != nil {
		return nil, err
	}
	u := &udpTransport{fd: fd, queries: make([]byte, 0, batchSize*querySize)}
	for i := range batchSize {
		u.out.peers[i] = rawSockaddr(serverAddr)
		u.sources[i].Level, u.sources[i].Type = unix.IPPROTO_IP, unix.IP_PKTINFO
		u.sources[i].SetLen(unix.CmsgLen(unix.SizeofInet4Pktinfo))
	}
	return u, unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, querySize)
}

func (u *udpTransport) send(s *stream, most int) {
	queries, last, start := u.queries, -1, 0
	for range most {
		var q question
		end := len(queries)
		if queries, q = s.appendNext(queries); last < 0 || q.client != u.sources[last].Spec_dst {
			last, start = last+1, end
			u.sources[last].Spec_dst = q.client
		}
		u.out.point(last, queries[start:])
		u.out.headers[last].Control = (*byte)(unsafe.Pointer(&u.sources[last]))
		u.out.headers[last].SetControllen(unix.CmsgSpace(unix.SizeofInet4Pktinfo))
	}
	u.out.send(u.fd, last+1)
}

func (u *udpTransport) receive(s *stream) {
	for i := range u.in.receive(u.fd, unix.MSG_DONTWAIT) {
		s.settle(u.in.packet(i))
	}
}

func (u *udpTransport) close() { _ = unix.Close(u.fd) }

// tcpTransport keeps connections with one open query each, as stub resolvers do.
type tcpTransport struct {
	overTLS bool
	conns   [16]tcpConn // dnsmasq serves 20 at most
}

type tcpConn struct {
	conn    io.ReadWriter
	fd      int    // 0 while closed
	query   []byte // behind its length; empty while none is open
	reply   [packetSize]byte
	have    int
	retried bool
}

func (t *tcpTransport) send(s *stream, most int) {
	for i := range t.conns {
		if c := &t.conns[i]; most > 0 && len(c.query) == 0 {
			c.query, _ = s.appendNext(binary.BigEndian.AppendUint16(c.query, uint16(len(s.packed))))
			c.retried = false
			c.write(t.overTLS)
			most--
		}
	}
}

// write leaves its errors for the next read to find.
func (c *tcpConn) write(overTLS bool) {
	if c.fd == 0 {
		c.conn, c.fd = dial(overTLS)
	}
	_, _ = c.conn.Write(c.query)
}

func (t *tcpTransport) receive(s *stream) {
	for i := range t.conns {
		c := &t.conns[i]
		if len(c.query) == 0 {
			continue
		}
		n, err := c.conn.Read(c.reply[c.have:])
		switch {
		case n > 0:
			if c.have += n; c.have >= 2 && c.have >= 2+int(binary.BigEndian.Uint16(c.reply[:])) {
				s.settle(c.reply[2:c.have])
				c.query, c.have = c.query[:0], 0
			}
		case errors.Is(err, os.ErrDeadlineExceeded):
		case c.retried:
			c.close()
			c.query = c.query[:0]
		default: // A server may hang up between queries, as dnsmasq does after 100.
			c.close()
			c.retried = true
			c.write(t.overTLS)
		}
	}
}

func (c *tcpConn) close() {
	if c.fd != 0 {
		_ = unix.Close(c.fd)
	}
	c.fd, c.have = 0, 0
}

func (t *tcpTransport) close() {
	for i := range t.conns {
		t.conns[i].close()
	}
}
