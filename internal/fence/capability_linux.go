package fence

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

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
