package fence

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// RootGroup is the group that a guard takes if it runs as root. It is below
// 65536, where the ids of a rootless container end, and no distribution assigns it.
const RootGroup = 53053

func (k *nftKernel) exemptSelf() (Exempt, error) {
	exempt, err := takeIdentity()
	if err == nil {
		k.sign = putUpSign(exempt)
	}
	return exempt, err
}

// takeIdentity gives a root guard a group of its own, since the agent may well be root too.
func takeIdentity() (Exempt, error) {
	if uid := os.Geteuid(); uid != 0 {
		return Exempt{UID: uint32(uid)}, nil
	}
	if err := syscall.Setegid(RootGroup); err != nil {
		return Exempt{}, fmt.Errorf("the guard runs as root and cannot take the group %d (%w), so the fence could not tell it from an agent that is root: "+
			"run the guard as a user of its own, or with that group, or give it the capability SETGID", RootGroup, err)
	}
	return Exempt{GID: RootGroup}, nil
}

// raiseNetAdmin makes NET_ADMIN effective where it is only permitted. That is how a binary
// marked cap_net_admin=p gets it; one marked =ep cannot even start where it is withheld.
func raiseNetAdmin() error {
	const netAdmin = 1 << unix.CAP_NET_ADMIN
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("reading the process's capabilities: %w", err)
	}
	if sets[0].Permitted&^sets[0].Effective&netAdmin == 0 {
		return nil
	}
	sets[0].Effective |= netAdmin
	// Capabilities belong to a thread, and a goroutine may run on any.
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return fmt.Errorf("raising NET_ADMIN: %w", errno)
	}
	return nil
}
