package fastpath

import (
	"runtime"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// maxSockets is where more readers stop paying: one reads over 300,000 queries a second.
const maxSockets = 16

// udpListener has a socket and a reader for each core.
type udpListener struct {
	binder
	sockets []*socket
	passed  *passedConn
	readers sync.WaitGroup
	normal  chan struct{} // closed when the normal path has finished its last packet
}

func openUDP(addr string, others int, h Handler) (Listener, *Binding, error) {
	l := &udpListener{normal: make(chan struct{})}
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
		server := dns.Server{PacketConn: l.passed, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) { l.ServeDNS(passedWriter{w}, r) })}
		_ = server.ActivateAndServe() // It ends with the error of the closed conn.
	}()
	for _, s := range l.sockets {
		l.readers.Go(newReader(l, s).run)
	}
	return l, binding, steer(l.sockets[0].raw, others, len(l.sockets))
}

// Yield returns once the packets that had come are with the Handler.
func (l *udpListener) Yield() {
	unsteer(l.sockets[0].raw)
	for _, s := range l.sockets {
		// Closing would lose what is queued. The kernel passes over a socket that is connected elsewhere.
		_ = control(s.raw, func(fd int) error {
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

func (l *udpListener) Close(patience time.Duration) {
	_ = l.passed.Close()
	select {
	case <-l.normal:
	case <-time.After(patience):
	}
	for _, s := range l.sockets {
		_ = s.conn.Close()
	}
}
