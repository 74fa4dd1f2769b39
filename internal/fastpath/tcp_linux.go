package fastpath

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/internal/quota"
)

const (
	// maxStreams bounds the open connections. One client gets half at most.
	maxStreams = 4096
	// streamBuffer bounds what the kernel keeps for a connection each way, which would otherwise grow to megabytes.
	streamBuffer = 8 << 10
)

// tcpListener gives its connections to a dns.Server, which reads from them only what the fast path passes on.
type tcpListener struct {
	binder
	server  dns.Server
	raw     syscall.RawConn
	yielded atomic.Bool
	ended   chan struct{} // closed with the last connection, after Yield
}

func openTCP(addr string, others int, h Handler) (Listener, *Binding, error) {
	l := &tcpListener{ended: make(chan struct{})}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error {
			return errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
				unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, streamBuffer), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, streamBuffer))
		})
	}}
	config.KeepAlive = -1         // The idle timeout comes first.
	config.SetMultipathTCP(false) // Such a socket cannot steer.
	socket, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, nil, err
	}
	l.raw, _ = socket.(*net.TCPListener).SyscallConn() // It fails only for a nil listener.
	binding, started := l.Use(h), make(chan struct{})
	l.server = dns.Server{
		Listener: &doorman{socket, l, quota.New(quota.WithinFileLimit(maxStreams))}, Handler: &l.binder, MaxTCPQueries: -1,
		DecorateReader:    func(r dns.Reader) dns.Reader { return streamReader{r} },
		NotifyStartedFunc: func() { close(started) },
	}
	go func() {
		defer close(l.ended)
		_ = l.server.ActivateAndServe() // It ends with its listener.
	}()
	<-started // Until then it could not be shut down.
	return l, binding, steer(l.raw, others, 1)
}

// Yield ends each connection after the queries that have been read from it, as CoreDNS does on every reload.
func (l *tcpListener) Yield() {
	unsteer(l.raw)
	l.yielded.Store(true)
	now, cancel := context.WithCancel(context.Background())
	cancel()
	_ = l.server.ShutdownContext(now) // Close does the waiting.
}

func (l *tcpListener) Close(patience time.Duration) {
	select {
	case <-l.ended:
	case <-time.After(patience):
	}
}

// doorman accepts the connections that their client's quota has room for, and closes the rest.
type doorman struct {
	net.Listener
	owner *tcpListener
	slots *quota.Quota
}

func (d *doorman) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		client := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
		if d.slots.Take(client) {
			return newStream(conn, d.owner, client, func() { d.slots.Return(client) }), nil
		}
		_ = conn.Close()
	}
}

type streamReader struct{ dns.Reader }

func (streamReader) ReadTCP(conn net.Conn, _ time.Duration) ([]byte, error) {
	return conn.(*stream).serve()
}
