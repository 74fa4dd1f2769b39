package fastpath

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// packetBuffer asks for room for a burst of some thousand packets. The kernel cuts it to its own limit.
	packetBuffer = 4 << 20
	// streamBuffer bounds what the kernel keeps for a connection each way, which would otherwise grow to megabytes.
	streamBuffer = 8 << 10
)

// Listener is the sockets of one address.
type Listener struct {
	udp []*socket
	tcp *net.TCPListener

	handler atomic.Pointer[Handler]
	stopped context.Context
	stop    context.CancelFunc
	readers sync.WaitGroup // of the UDP sockets, and the one that accepts
	streams sync.WaitGroup
}

// Listen binds addr for TCP, and for UDP too unless it is for TLS. Other sockets
// of this user may have the port, so that a reload can move between a wildcard and one address.
func Listen(addr string, forTLS bool) (*Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return setOption(raw, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	}}
	config.SetMultipathTCP(false)
	tcp, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	var udp []*net.UDPConn
	for !forTLS && len(udp) < min(runtime.GOMAXPROCS(0), socketsPerPort) && err == nil {
		var conn net.PacketConn
		if conn, err = config.ListenPacket(context.Background(), "udp", tcp.Addr().String()); err == nil {
			udp = append(udp, conn.(*net.UDPConn))
		}
	}
	l, setupErr := New(tcp.(*net.TCPListener), udp...)
	if setupErr == nil && err != nil {
		l.Close(0)
		return nil, err
	}
	return l, setupErr
}

// New takes over sockets that are bound already. If it fails, it closes them.
func New(tcp *net.TCPListener, udp ...*net.UDPConn) (*Listener, error) {
	l := &Listener{tcp: tcp}
	l.stopped, l.stop = context.WithCancel(context.Background())
	raw, err := tcp.SyscallConn()
	if err == nil { // Connections inherit these.
		err = errors.Join(setOption(raw, unix.SOL_SOCKET, unix.SO_SNDBUF, streamBuffer), setOption(raw, unix.SOL_SOCKET, unix.SO_RCVBUF, streamBuffer))
	}
	for _, conn := range udp {
		s := &socket{conn: conn}
		l.udp = append(l.udp, s)
		err = errors.Join(err, conn.SetReadBuffer(packetBuffer), conn.SetWriteBuffer(packetBuffer), s.prepare())
	}
	if err != nil {
		l.Close(0)
		return nil, err
	}
	return l, nil
}

func setOption(raw syscall.RawConn, level, option, value int) (err error) {
	closed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), level, option, value) })
	return errors.Join(err, closed)
}

// Addr returns the address that the listener has bound.
func (l *Listener) Addr() net.Addr { return l.tcp.Addr() }

// Use gives all further queries to h, those of open connections too. The first call starts serving.
func (l *Listener) Use(h *Handler) {
	if l.handler.Swap(h) != nil {
		return
	}
	l.readers.Go(l.accept)
	for _, s := range l.udp {
		l.readers.Go(func() { s.serve(l) })
	}
}

// acquire returns the handler in use, which stays Busy until release.
func (l *Listener) acquire() *Handler {
	for {
		h := l.handler.Load()
		h.busy.Add(1)
		if l.handler.Load() == h {
			return h
		}
		h.release()
	}
}

// Stop takes no more queries. It returns once the packets that had come are with the Handler. Replies still go out.
func (l *Listener) Stop() {
	l.stop()
	_ = l.tcp.Close()
	for _, s := range l.udp {
		_ = s.conn.SetReadDeadline(longAgo)
	}
	l.readers.Wait()
}

var longAgo = time.Unix(1, 0)

// Close stops the listener, and gives its connections up to timeout for their last replies.
func (l *Listener) Close(timeout time.Duration) {
	l.Stop()
	ended, done := context.WithTimeout(context.Background(), timeout)
	go func() {
		l.streams.Wait()
		done()
	}()
	<-ended.Done()
	for _, s := range l.udp {
		_ = s.conn.Close()
	}
}
