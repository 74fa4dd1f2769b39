//go:build linux

package main

import (
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// without runs a command on what seems a system that lacks a FEATURE.
func without(args []string) error {
	const (
		load  = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equal = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		anyOf = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		arg0  = 16
	)
	refuse := func(call uint32, errno unix.Errno, firstArg ...unix.SockFilter) []unix.SockFilter {
		filter := append([]unix.SockFilter{{Code: load}, {Code: equal, K: call, Jf: uint8(len(firstArg) + 1)}}, firstArg...)
		return append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	}
	filter := map[string][]unix.SockFilter{
		// As Docker's default profile does.
		"namespaces": refuse(unix.SYS_CLONE, unix.EPERM, unix.SockFilter{Code: load, K: arg0}, unix.SockFilter{Code: anyOf, K: unix.CLONE_NEWUSER, Jf: 1}),
		// As Ubuntu's AppArmor does: the namespaces are made, and then of no use.
		"capabilities": refuse(unix.SYS_MOUNT, unix.EACCES),
		"landlock":     refuse(unix.SYS_LANDLOCK_CREATE_RULESET, unix.ENOSYS),
		"ipv6":         refuse(unix.SYS_SOCKET, unix.EAFNOSUPPORT, unix.SockFilter{Code: load, K: arg0}, unix.SockFilter{Code: equal, K: unix.AF_INET6, Jf: 1}),
	}[args[0]]
	path, err := exec.LookPath(args[1])
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return unix.Exec(path, args[1:], os.Environ())
}
