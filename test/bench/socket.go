//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	batchSize  = 64   // also the most segments that every kernel takes in one UDP_SEGMENT send
	packetSize = 1024 // above any query or reply here
)

// mmsghdr is the kernel's struct of that name. The batch calls of x/net allocate for each packet.
type mmsghdr struct {
	unix.Msghdr
	length uint32
}

// A batch is the buffers of one recvmmsg or sendmmsg call.
type batch struct {
	headers [batchSize]mmsghdr
	vectors [batchSize]unix.Iovec
	peers   [batchSize]unix.RawSockaddrInet4
	packets [batchSize][packetSize]byte
}

// point makes message i consist of packet, from or to peers[i].
func (b *batch) point(i int, packet []byte) {
	b.vectors[i].Base = &packet[0]
	b.vectors[i].SetLen(len(packet))
	b.headers[i].Msghdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&b.peers[i])), Namelen: unix.SizeofSockaddrInet4, Iov: &b.vectors[i], Iovlen: 1}
}

func (b *batch) packet(i int) []byte { return b.packets[i][:b.headers[i].length] }

// receive returns how many packets it read.
func (b *batch) receive(fd int, flags uintptr) int {
	for i := range batchSize {
		b.point(i, b.packets[i][:])
	}
	return b.call(unix.SYS_RECVMMSG, fd, batchSize, flags)
}

// send sends the first n messages. What the kernel refuses shows as lost queries.
func (b *batch) send(fd, n int) {
	if n > 0 {
		b.call(unix.SYS_SENDMMSG, fd, n, 0)
	}
}

func (b *batch) call(trap uintptr, fd, n int, flags uintptr) int {
	done, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)), uintptr(n), flags, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(done)
}

func sockaddr(addr netip.AddrPort) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
}

func rawSockaddr(addr netip.AddrPort) unix.RawSockaddrInet4 {
	port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, addr.Port()))
	return unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: addr.Addr().As4(), Port: port}
}

// listenUDP returns a socket outside Go's poller, so that a sender never pays for waking it.
func listenUDP(addr netip.AddrPort) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return fd, errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 4<<20), unix.Bind(fd, sockaddr(addr)))
}
