package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// abi holds the numbers of the filtered calls in one calling convention.
type abi struct {
	arch                                  uint32
	ioctl, socket, requestKey, socketcall uint32
}

// noCall stands for a call that an ABI lacks.
const noCall = 1<<30 - 1

// abis lists, for each processor, the conventions that its programs can use. The numbers are those of the
// kernel's syscall tables.
var abis = map[string][]abi{
	"amd64":   {{unix.AUDIT_ARCH_X86_64, 16, 41, 249, noCall}, {unix.AUDIT_ARCH_I386, 54, 359, 287, 102}},
	"arm64":   {{unix.AUDIT_ARCH_AARCH64, 29, 198, 218, noCall}, {unix.AUDIT_ARCH_ARM, 54, 281, 310, noCall}},
	"riscv64": {{unix.AUDIT_ARCH_RISCV64, 29, 198, 218, noCall}},
}

// openFamilies are the socket families that end at the network namespace or in the kernel.
// AF_VSOCK, for one, would lead out of a virtual machine.
var openFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET, unix.AF_ALG}

// Offsets in struct seccomp_data. An argument's is that of its low half, which is all that these calls read.
const (
	offsetCall = 0
	offsetArch = 4
	offsetArg0 = 16
	offsetArg1 = 24
)

const (
	x32Bit           = 1 << 30
	socketcallSocket = 1
	ioUringSetup     = 425 // the same in every ABI
)

type program []bpf.Instruction

func load(offset uint32) program { return program{bpf.LoadAbsolute{Off: offset, Size: 4}} }
func allow() program             { return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}} }

func refuse(errno unix.Errno) program {
	return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}

// when runs the parts, which must end in a verdict, if the loaded word is value.
func when(value uint32, parts ...program) program {
	body := slices.Concat(parts...)
	return append(program{bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: uint8(len(body))}}, body...)
}

// newFilter closes the ways out that no namespace does.
func newFilter(abis []abi) program {
	var families program
	for _, family := range openFamilies {
		families = append(families, when(family, allow())...)
	}
	filter := load(offsetArch)
	for _, a := range abis {
		filter = append(filter, when(a.arch,
			load(offsetCall),
			program{bpf.JumpIf{Cond: bpf.JumpGreaterOrEqual, Val: x32Bit, SkipFalse: 1}}, refuse(unix.ENOSYS),
			// These two type into the terminal, for the user's shell to read.
			when(a.ioctl, load(offsetArg1), when(unix.TIOCSTI, refuse(unix.EPERM)), when(unix.TIOCLINUX, refuse(unix.EPERM)), allow()),
			when(a.socket, load(offsetArg0), families, refuse(unix.EAFNOSUPPORT)),
			// These two make sockets whose family a filter cannot see.
			when(a.socketcall, load(offsetArg0), when(socketcallSocket, refuse(unix.ENOSYS)), allow()),
			when(ioUringSetup, refuse(unix.ENOSYS)),
			// For a key of type dns_resolver, the kernel runs a helper that asks the host's resolver.
			when(a.requestKey, refuse(unix.ENOSYS)),
			allow(),
		)...)
	}
	return append(filter, refuse(unix.ENOSYS)...)
}

// applySeccomp filters the calling thread.
func applySeccomp() error {
	if abis[runtime.GOARCH] == nil {
		return fmt.Errorf("there is no filter for %s", runtime.GOARCH)
	}
	raw, err := bpf.Assemble(newFilter(abis[runtime.GOARCH]))
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		filter[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	prog := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without the flag, kernels before 5.16 slow a filtered process with a Spectre mitigation.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 {
		return errno
	}
	return nil
}
