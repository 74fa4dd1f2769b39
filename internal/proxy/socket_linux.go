package proxy

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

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

// queued returns how many bytes can be read without waiting.
func queued(raw syscall.RawConn) int64 {
	var n uint32
	_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetUint32(int(fd), unix.SIOCINQ) })
	return int64(n)
}
