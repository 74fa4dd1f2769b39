//go:build !linux

package proxy

import (
	"context"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// tcpKeepIdle is TCP_KEEPALIVE, as macOS calls it.
const tcpKeepIdle = 0x10

// originalDestination returns local, since only Linux redirects connections to the proxy.
func originalDestination(_ syscall.RawConn, local netip.AddrPort) netip.AddrPort { return local }

func dialSocket(ctx context.Context, addr netip.AddrPort, _ bool, timeout time.Duration) (socket, error) {
	dialer := net.Dialer{Timeout: timeout, KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp", addr.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// pipes is empty, since only Linux splices.
type pipes struct{}

func newPipes(int) *pipes { return new(pipes) }

func (*pipes) closeIdle() {}

func (*pipes) splice(_, _ *stream, n int64) (int64, error) { return n, nil }
