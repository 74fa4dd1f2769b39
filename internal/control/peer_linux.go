package control

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

var errStranger = errors.New("only the sandbox's own user may do this, and from no sandbox")

// trustedPeer returns the process at the other end, if it is this user's and in the same user and PID
// namespaces. Another tool's sandbox may share the network namespace, but has one of those to itself.
func trustedPeer(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if peer == nil || int(peer.Uid) != os.Geteuid() {
		return 0, errStranger
	}
	for _, namespace := range []string{"user", "pid"} {
		// A kernel without user namespaces has neither link.
		own, _ := os.Readlink("/proc/self/ns/" + namespace)
		if other, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", peer.Pid, namespace)); other != own {
			return 0, errStranger
		}
	}
	return int(peer.Pid), nil
}
