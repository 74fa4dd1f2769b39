//go:build !linux

package proxy

import (
	"net/netip"
	"syscall"
)

// originalDestination returns local, since only Linux redirects connections to the proxy.
func originalDestination(_ syscall.RawConn, local netip.AddrPort) netip.AddrPort { return local }

// queued returns 0, since only Linux splices.
func queued(syscall.RawConn) int64 { return 0 }
