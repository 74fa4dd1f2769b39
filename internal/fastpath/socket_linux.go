package fastpath

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/coredns/coredns/plugin/pkg/reuseport"
	"golang.org/x/sys/unix"
)

// bufferSize asks for room for a burst of some thousand packets. The kernel cuts it to its own limit.
const bufferSize = 4 << 20

type socket struct {
	conn     *net.UDPConn
	raw      syscall.RawConn
	wildcard bool // so each reply has to name the address that was asked
	outbox   outbox
}

func openSocket(addr string) (*socket, error) {
	conn, err := reuseport.ListenPacket("udp", addr)
	if err != nil {
		return nil, err
	}
	s := &socket{conn: conn.(*net.UDPConn)}
	local := s.conn.LocalAddr().(*net.UDPAddr).IP
	if s.raw, err = s.conn.SyscallConn(); err == nil {
		err = errors.Join(s.conn.SetReadBuffer(bufferSize), s.conn.SetWriteBuffer(bufferSize))
	}
	if s.wildcard = local.IsUnspecified(); s.wildcard && err == nil {
		err = control(s.raw, func(fd int) error {
			if local.To4() != nil {
				return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
			}
			return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1) // covers IPv4 too, as mapped addresses
		})
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func control(raw syscall.RawConn, f func(fd int) error) (err error) {
	closed := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(err, closed)
}

// route is the way back to an asker, as the kernel gave it.
type route struct {
	peer    unix.RawSockaddrInet6 // or the shorter Inet4
	control struct {
		header unix.Cmsghdr
		info   unix.Inet6Pktinfo // or the shorter Inet4Pktinfo
	}
	peerLen    uint32
	controlLen int
}

// receiveInto points a message header at the route, for the kernel to fill in.
func (r *route) receiveInto(h *unix.Msghdr, wildcard bool) {
	r.peerLen, r.controlLen = unix.SizeofSockaddrInet6, 0
	if wildcard {
		r.controlLen = int(unsafe.Sizeof(r.control))
	}
	r.address(h)
}

// received takes note of what the kernel filled in. The reply keeps the asked
// address as its source, but is routed like any packet, by whichever interface.
func (r *route) received(h *unix.Msghdr) {
	r.peerLen, r.controlLen = h.Namelen, int(h.Controllen)
	if r.control.header.Level == unix.IPPROTO_IP {
		(*unix.Inet4Pktinfo)(unsafe.Pointer(&r.control.info)).Ifindex = 0
	} else {
		r.control.info.Ifindex = 0
	}
}

func (r *route) address(h *unix.Msghdr) {
	h.Name, h.Namelen = (*byte)(unsafe.Pointer(&r.peer)), r.peerLen
	h.Control = (*byte)(unsafe.Pointer(&r.control))
	h.SetControllen(r.controlLen)
}

func (r *route) client() netip.Addr {
	if r.peer.Family == unix.AF_INET {
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&r.peer)).Addr)
	}
	return netip.AddrFrom16(r.peer.Addr).Unmap()
}

func (r *route) port() uint16 {
	return binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&r.peer.Port))[:])
}

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	size   uint32
}

func (m *message) carry(vector *unix.Iovec, data []byte) {
	vector.Base = unsafe.SliceData(data)
	vector.SetLen(len(data))
	m.header.Iov, m.header.Iovlen = vector, 1
}

// transfer is recvmmsg or sendmmsg. The socket never blocks, so the scheduler need not hear of the call.
func transfer(call, fd uintptr, messages []message) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0)
	return int(n), errno
}

// sendAll sends what the kernel takes. One asker that cannot be reached costs the others nothing.
func sendAll(fd uintptr, messages []message) {
	for len(messages) > 0 {
		n, errno := transfer(unix.SYS_SENDMMSG, fd, messages)
		if errno != 0 {
			n = 1
		}
		messages = messages[n:]
	}
}

// parcel is one reply that is sent outside the reader's batch.
type parcel struct {
	socket  *socket
	route   route
	message [1]message
	vector  unix.Iovec
}

func (p *parcel) pack(reply []byte) {
	p.route.address(&p.message[0].header)
	p.message[0].carry(&p.vector, reply)
}

func (s *socket) send(messages []message) error {
	return s.raw.Control(func(fd uintptr) { sendAll(fd, messages) })
}
