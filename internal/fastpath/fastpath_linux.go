package fastpath

import (
	"syscall"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Supported reports whether this system has a fast path.
const Supported = true

// Open has h serve addr, to which CoreDNS has bound so many other sockets. A Listener
// may come with an error: the kernel would not steer, so that it gets only a share of the traffic.
func Open(proto Protocol, addr string, others int, h Handler) (Listener, *Binding, error) {
	if proto == TCP {
		return openTCP(addr, others, h)
	}
	return openUDP(addr, others, h)
}

// steer spreads a port's traffic over n sockets of member's group, from first on.
func steer(member syscall.RawConn, first, n int) error {
	program := []bpf.Instruction{bpf.RetConstant{Val: uint32(first)}}
	if n > 1 { // At random and not by flow, so that one busy client uses every core too.
		program = []bpf.Instruction{
			bpf.LoadExtension{Num: bpf.ExtRand},
			bpf.ALUOpConstant{Op: bpf.ALUOpMod, Val: uint32(n)},
			bpf.ALUOpConstant{Op: bpf.ALUOpAdd, Val: uint32(first)},
			bpf.RetA{},
		}
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, op := range raw {
		filter[i] = unix.SockFilter{Code: op.Op, Jt: op.Jt, Jf: op.Jf, K: op.K}
	}
	return control(member, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

// unsteer undoes steer.
func unsteer(member syscall.RawConn) {
	_ = control(member, func(fd int) error { // It fails if steer did.
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0)
	})
}
