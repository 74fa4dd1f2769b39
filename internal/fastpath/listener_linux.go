package fastpath

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Supported reports whether this system has a fast path.
const Supported = true

// maxSockets is where more readers stop paying: one reads over 300,000 queries a second.
const maxSockets = 16

// Listener is the fast path of one address. It outlives reloads, so that no packet is lost in one.
type Listener struct {
	sockets []*socket
	binding atomic.Pointer[Binding]
	passed  *passedConn
	readers sync.WaitGroup
	normal  chan struct{} // closed when the normal path has finished its last packet
}

// Open binds a socket for each core to addr, to which CoreDNS has bound so many
// others, and has h serve them. A Listener may come with an error: the kernel
// would not steer, so that it gets only a share of the packets.
func Open(addr string, others int, h Handler) (*Listener, *Binding, error) {
	l := &Listener{normal: make(chan struct{})}
	binding := l.Use(h)
	for range min(runtime.GOMAXPROCS(0), maxSockets) {
		s, err := openSocket(addr)
		if err != nil && l.sockets == nil {
			return nil, nil, err
		} else if err == nil {
			l.sockets = append(l.sockets, s)
		}
	}
	l.passed = newPassedConn(l.sockets[0].conn.LocalAddr())
	go func() {
		defer close(l.normal)
		server := dns.Server{PacketConn: l.passed, Handler: dns.HandlerFunc(l.serveNormal)}
		_ = server.ActivateAndServe() // It ends with the error of the closed conn.
	}()
	for _, s := range l.sockets {
		l.readers.Go(newReader(l, s).run)
	}
	return l, binding, l.steer(others, len(l.sockets))
}

// Use gives all further packets to h.
func (l *Listener) Use(h Handler) *Binding {
	b := &Binding{handler: h}
	l.binding.Store(b)
	return b
}

// steer spreads the port's packets over n sockets of its group, from first on.
func (l *Listener) steer(first, n int) error {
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
	return l.sockets[0].control(func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

// acquire returns the binding in use, which stays Busy until release.
func (l *Listener) acquire() *Binding {
	for {
		b := l.binding.Load()
		if b.busy.Add(1); l.binding.Load() == b {
			return b
		}
		b.release()
	}
}

func (b *Binding) release() { b.busy.Add(-1) }

func (l *Listener) serveNormal(w dns.ResponseWriter, r *dns.Msg) {
	b := l.acquire()
	defer b.release()
	b.handler.ServeDNS(passedWriter{w}, r)
}

// Yield leaves new packets to CoreDNS's own socket, and returns once those that
// had come are with the Handler. Replies still go out until Close.
func (l *Listener) Yield() {
	_ = l.sockets[0].control(func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0)
	})
	for _, s := range l.sockets {
		// Closing would lose what is queued. The kernel passes over a socket that is connected elsewhere.
		_ = s.control(func(fd int) error {
			self, err := unix.Getsockname(fd)
			if err != nil {
				return err
			}
			return unix.Connect(fd, self)
		})
		_ = s.conn.SetReadDeadline(time.Unix(1, 0))
	}
	l.readers.Wait()
}

// Close follows Yield. It gives the normal path up to patience for its last packets.
func (l *Listener) Close(patience time.Duration) {
	_ = l.passed.Close()
	select {
	case <-l.normal:
	case <-time.After(patience):
	}
	for _, s := range l.sockets {
		_ = s.conn.Close()
	}
}
