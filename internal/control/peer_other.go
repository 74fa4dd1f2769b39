//go:build !linux

package control

import (
	"errors"
	"net"
)

func trustedPeer(*net.UnixConn) (int, error) { return 0, errors.ErrUnsupported }
