package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxHead bounds a TLS hello and the head of a request. It is also the size of a buffer.
const maxHead = 16 << 10

// A silent peer is probed after a minute, and then every 15 s. The kernel gives it up after nine.
const (
	probeAfterSeconds = 60
	probeEverySeconds = 15
)

var errTooLong = errors.New("it is longer than 16 KiB")

type buffer [maxHead]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// socket is a TCP connection: one of package net, or one that dialSocket made.
type socket interface {
	net.Conn
	syscall.Conn
}

// stream is a connection that can be read ahead. It holds a buffer only while it has unused bytes.
// One goroutine reads it and one writes it.
type stream struct {
	conn    net.Conn // tcp, or TLS over it to a via proxy
	tcp     socket
	raw     syscall.RawConn
	written atomic.Uint64 // relayed bytes that have not been counted yet

	pending  []byte // read and not yet used
	buf      *buffer
	deadline bool
	probed   bool // keep-alive probes are on; guarded by the session's mutex

	// readOnce is s.tryRead, made once since each making allocates. It leaves its outcome in readErr.
	readOnce func(fd uintptr) bool
	readErr  error
}

func newStream(conn socket) *stream {
	s := &stream{conn: conn, tcp: conn}
	s.raw, _ = conn.SyscallConn() // it fails only for a nil conn
	s.readOnce = s.tryRead
	return s
}

// fill waits for at least one more pending byte.
func (s *stream) fill() error {
	if len(s.pending) >= maxHead {
		return errTooLong
	}
	if secured, ok := s.conn.(*tls.Conn); ok {
		n, err := secured.Read(s.room())
		if s.pending = s.buf[:len(s.pending)+n]; n > 0 {
			return nil
		}
		return err
	}
	if err := s.raw.Read(s.readOnce); err != nil {
		return err
	}
	return s.readErr
}

// tryRead reads without waiting, and reports false if there was nothing.
func (s *stream) tryRead(fd uintptr) bool {
	n, err := syscall.Read(int(fd), s.room())
	s.pending = s.buf[:len(s.pending)+max(n, 0)]
	s.consume(0)
	if s.readErr = err; n == 0 && err == nil {
		s.readErr = io.EOF
	}
	return !errors.Is(err, syscall.EAGAIN)
}

// room moves the pending bytes to the start of a buffer, and returns the rest of that.
func (s *stream) room() []byte {
	if s.buf == nil {
		s.buf = buffers.Get().(*buffer)
	}
	s.pending = s.buf[:copy(s.buf[:], s.pending)]
	return s.buf[len(s.pending):]
}

// wait returns once a byte is pending.
func (s *stream) wait() error {
	if len(s.pending) > 0 {
		return nil
	}
	return s.fill()
}

// await reads until n bytes are pending, and reports whether they came.
func (s *stream) await(n int) bool {
	for len(s.pending) < n {
		if s.fill() != nil {
			return false
		}
	}
	return true
}

// consume drops n pending bytes.
func (s *stream) consume(n int) {
	if s.pending = s.pending[n:]; len(s.pending) == 0 && s.buf != nil {
		buffers.Put(s.buf)
		s.buf, s.pending = nil, nil
	}
}

// unread puts bytes back in front of the pending ones.
func (s *stream) unread(b []byte) {
	if len(b) > 0 {
		s.pending = append(b[:len(b):len(b)], s.pending...)
	}
}

func (s *stream) Read(p []byte) (int, error) {
	if err := s.wait(); err != nil {
		return 0, err
	}
	n := copy(p, s.pending)
	s.consume(n)
	return n, nil
}

// Write sends bytes that count as traffic.
func (s *stream) Write(p []byte) (int, error) {
	n, err := s.conn.Write(p)
	s.written.Add(uint64(n))
	return n, err
}

func (s *stream) closeWrite() {
	if secured, ok := s.conn.(*tls.Conn); ok {
		_ = secured.CloseWrite()
	}
	s.shutdown(syscall.SHUT_WR)
}

func (s *stream) shutdown(how int) {
	_ = s.raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), how) })
}

// reset closes the connection so that its peer gets an error, not an end.
func (s *stream) reset() {
	_ = s.raw.Control(func(fd uintptr) {
		_ = syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
	_ = s.tcp.Close()
}

// expectWithin makes reads fail after d, unless an earlier call's time is still running.
func (s *stream) expectWithin(d time.Duration) {
	if !s.deadline {
		s.deadline = true
		_ = s.tcp.SetReadDeadline(time.Now().Add(d))
	}
}

// expectNothing lets reads wait for ever.
func (s *stream) expectNothing() {
	if s.deadline {
		s.deadline = false
		_ = s.tcp.SetReadDeadline(time.Time{})
	}
}

// keepAlive has the kernel notice a peer that has vanished. It is left until a
// connection has lasted a while, which spares most of them its system calls.
func (s *stream) keepAlive() {
	if !s.probed {
		s.probed = true
		_ = s.raw.Control(startProbes)
	}
}

func startProbes(fd uintptr) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, tcpKeepIdle, probeAfterSeconds)
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, probeEverySeconds)
	_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
