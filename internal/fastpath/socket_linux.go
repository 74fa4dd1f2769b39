package fastpath

import (
	"encoding/binary"
	"net"
	"net/netip"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socketsPerPort is where more readers stop paying: one reads over 300,000 queries a second.
const socketsPerPort = 16

type socket struct {
	conn     *net.UDPConn
	raw      syscall.RawConn
	wildcard bool // so each reply has to name the address that was asked
	outbox   outbox
}

func (s *socket) prepare() (err error) {
	local := s.conn.LocalAddr().(*net.UDPAddr).IP
	s.wildcard = local.IsUnspecified()
	s.raw, err = s.conn.SyscallConn()
	switch {
	case err != nil || !s.wildcard:
		return err
	case local.To4() != nil:
		return setOption(s.raw, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	default:
		return setOption(s.raw, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1) // covers IPv4 too, as mapped addresses
	}
}

// peer is the way back to a client, as the kernel gave it.
type peer struct {
	addr    unix.RawSockaddrInet6 // or the shorter Inet4
	control struct {
		header unix.Cmsghdr
		info   unix.Inet6Pktinfo // or the shorter Inet4Pktinfo
	}
	addrLen    uint32
	controlLen int
}

// receiveInto points a message header at the peer, for the kernel to fill in.
func (r *peer) receiveInto(h *unix.Msghdr, wildcard bool) {
	r.addrLen, r.controlLen = unix.SizeofSockaddrInet6, 0
	if wildcard {
		r.controlLen = int(unsafe.Sizeof(r.control))
	}
	r.address(h)
}

// received takes note of what the kernel filled in. The reply keeps the asked
// address as its source, but is routed like any packet, by whichever interface.
func (r *peer) received(h *unix.Msghdr) {
	r.addrLen, r.controlLen = h.Namelen, int(h.Controllen)
	if r.control.header.Level == unix.IPPROTO_IP {
		(*unix.Inet4Pktinfo)(unsafe.Pointer(&r.control.info)).Ifindex = 0
	} else {
		r.control.info.Ifindex = 0
	}
}

func (r *peer) address(h *unix.Msghdr) {
	h.Name, h.Namelen = (*byte)(unsafe.Pointer(&r.addr)), r.addrLen
	h.Control = (*byte)(unsafe.Pointer(&r.control))
	h.SetControllen(r.controlLen)
}

func (r *peer) client() netip.Addr {
	if r.addr.Family == unix.AF_INET {
		return netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&r.addr)).Addr)
	}
	return netip.AddrFrom16(r.addr.Addr).Unmap()
}

func (r *peer) port() uint16 {
	return binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&r.addr.Port))[:])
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

// sendAll sends what the kernel takes. One client that cannot be reached costs the others nothing.
func sendAll(fd uintptr, messages []message, h *Handler) {
	for len(messages) > 0 {
		n, errno := transfer(unix.SYS_SENDMMSG, fd, messages)
		if errno != 0 {
			h.lose(SendFailed)
			n = 1
		}
		messages = messages[n:]
	}
}
