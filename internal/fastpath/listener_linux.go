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
	first   int // the place of sockets[0] in the kernel's group
	binding atomic.Pointer[Binding]
	passed  *passedConn
	normal  *dns.Server
	start   sync.Once
	running sync.WaitGroup
}

// Open binds a socket for each core to addr, to which this process has bound
// so many others. Packets wait in them until Use.
func Open(addr string, others int) (*Listener, error) {
	l := &Listener{first: others}
	for range min(runtime.GOMAXPROCS(0), maxSockets) {
		s, err := openSocket(addr)
		if err != nil {
			l.closeSockets()
			return nil, err
		}
		l.sockets = append(l.sockets, s)
	}
	l.passed = newPassedConn(l.sockets[0].conn.LocalAddr())
	l.normal = &dns.Server{PacketConn: l.passed, Handler: dns.HandlerFunc(l.serveNormal)}
	return l, nil
}

// Use gives all further packets to h. An error means that the kernel would not
// steer, so that CoreDNS's own socket gets a share of the traffic.
func (l *Listener) Use(h Handler) (*Binding, error) {
	b := &Binding{handler: h}
	l.binding.Store(b)
	var err error
	l.start.Do(func() {
		l.running.Go(func() { _ = l.normal.ActivateAndServe() }) // It ends with the error of the closed conn.
		for _, s := range l.sockets {
			l.running.Go(func() { newReader(l, s).run() })
		}
		err = l.steer(l.first, len(l.sockets))
	})
	return b, err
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

// Yield steers new packets to CoreDNS's own socket, and gives the readers a moment to empty theirs.
func (l *Listener) Yield() {
	const grace = 20 * time.Millisecond
	theirs := 0
	if l.first == 0 {
		theirs = len(l.sockets)
	}
	if l.steer(theirs, 1) == nil {
		time.Sleep(grace)
	}
}

// Close closes the sockets.
func (l *Listener) Close() {
	// Without this, the program would pin all traffic to one of CoreDNS's sockets.
	_ = l.sockets[0].control(func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0)
	})
	l.closeSockets()
	_ = l.passed.Close()
	l.running.Wait()
}

func (l *Listener) closeSockets() {
	for _, s := range l.sockets {
		_ = s.conn.Close()
	}
}
