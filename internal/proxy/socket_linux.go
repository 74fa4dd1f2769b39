package proxy

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const tcpKeepIdle = unix.TCP_KEEPIDLE

// originalDestination returns what the client dialled before nftables redirected it to local.
// A connection that conntrack does not know was not redirected.
func originalDestination(raw syscall.RawConn, local netip.AddrPort) netip.AddrPort {
	dialled := local
	_ = raw.Control(func(fd uintptr) {
		// The option has the same number in both families. It yields a socket address, for which
		// x/sys has no getter; these two are for structures that are large enough to hold one.
		if local.Addr().Is4() {
			if got, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				dialled = netip.AddrPortFrom(netip.AddrFrom4([4]byte(got.Multiaddr[4:])), binary.BigEndian.Uint16(got.Multiaddr[2:]))
			}
		} else if got, err := unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.NativeEndian.AppendUint16(nil, got.Addr.Port)
			dialled = netip.AddrPortFrom(netip.AddrFrom16(got.Addr.Addr), binary.BigEndian.Uint16(port))
		}
	})
	return dialled
}

// dialSocket connects to one address. It does what net.Dialer does with a third
// fewer system calls, and sets no timer unless it has to wait.
func dialSocket(ctx context.Context, addr netip.AddrPort, clientFirst bool, timeout time.Duration) (socket, error) {
	ip, port := addr.Addr().Unmap(), int(addr.Port())
	var to unix.Sockaddr
	family := unix.AF_INET
	if ip.Is4() {
		to = &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	} else {
		family, to = unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: port}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if clientFirst {
		// The last packet of the handshake then goes with the first bytes.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 1)
	}
	err = unix.Connect(fd, to)
	conn := &dialledSocket{os.NewFile(uintptr(fd), "tcp"), addr}
	if errors.Is(err, unix.EINPROGRESS) {
		err = conn.awaitHandshake(ctx, to, timeout)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("dial %s: %w", addr, err)
	}
	return conn, nil
}

type dialledSocket struct {
	*os.File
	remote netip.AddrPort
}

func (s *dialledSocket) awaitHandshake(ctx context.Context, to unix.Sockaddr, timeout time.Duration) (err error) {
	var stop func() bool
	raw, _ := s.SyscallConn() // it fails only for a nil file
	waitErr := raw.Write(func(fd uintptr) bool {
		// To connect again is to ask how the first try went.
		if err = unix.Connect(int(fd), to); !errors.Is(err, unix.EALREADY) {
			return true
		}
		if stop == nil {
			_ = s.SetWriteDeadline(time.Now().Add(timeout))
			stop = context.AfterFunc(ctx, func() { _ = s.SetWriteDeadline(time.Now()) })
		}
		return false
	})
	if stop != nil && !stop() {
		return ctx.Err()
	}
	if stop != nil {
		_ = s.SetWriteDeadline(time.Time{})
	}
	if errors.Is(err, unix.EISCONN) {
		return nil
	}
	return cmp.Or(waitErr, err)
}

func (s *dialledSocket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote) }

// LocalAddr returns the zero address, since nothing needs the real one.
func (s *dialledSocket) LocalAddr() net.Addr { return new(net.TCPAddr) }
