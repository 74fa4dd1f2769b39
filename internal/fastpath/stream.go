package fastpath

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/internal/workers"
)

// The bounds of a listener. One client gets half of each at most.
const (
	maxStreams = 4096
	// maxUnread is the bytes of replies that wait for their clients to read, beyond a few KB for each connection.
	maxUnread = 16 << 20
)

const (
	lengthSize = 2
	flushSize  = 4096
	// maxPipelined is how many queries of one connection may wait at once. Further ones stay unread meanwhile.
	maxPipelined = 64
	// acceptPause lets open files be freed before the next try.
	acceptPause = 10 * time.Millisecond
)

// accept serves the connections that their client's quota has room for, and closes the rest.
func (l *Listener) accept() {
	places, unread := quota.New(quota.WithinFileLimit(maxStreams)), quota.New(maxUnread)
	for {
		conn, err := l.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		client := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
		if !places.Take(client) {
			_ = conn.Close()
			continue
		}
		l.streams.Add(1)
		workers.Go(func() {
			defer l.streams.Done()
			defer places.Return(client)
			l.serveStream(conn, client, unread)
		})
	}
}

// stream is one connection. A query that has to wait holds up no later one (RFC 7766, section 6.2.1.1).
type stream struct {
	listener  *Listener
	socket    net.Conn
	conn      net.Conn // socket, or TLS over it
	client    netip.Addr
	in        *bufio.Reader
	pipelined chan struct{} // holds a token for each query that waits
	unread    *quota.Quota

	mu         sync.Mutex
	written    sync.Cond
	writing    bool
	out, spare []byte
	charged    int // of out, to unread
}

func (l *Listener) serveStream(socket net.Conn, client netip.Addr, unread *quota.Quota) {
	s := &stream{listener: l, socket: socket, conn: socket, client: client, pipelined: make(chan struct{}, maxPipelined), unread: unread}
	if h := l.handler.Load(); h.TLS != nil {
		_ = socket.SetWriteDeadline(time.Now().Add(h.Timeouts.First)) // for the handshake
		s.conn = tls.Server(socket, h.TLS)
	}
	s.in, s.written.L = bufio.NewReaderSize(s.conn, lengthSize+maxQuery), &s.mu
	defer s.conn.Close()
	defer context.AfterFunc(l.stopped, func() { _ = socket.SetReadDeadline(longAgo) })()

	s.answerQueries()
	for range maxPipelined {
		s.pipelined <- struct{}{}
	}
	s.flush(true)
}

func (s *stream) answerQueries() {
	var room [dns.MinMsgSize]byte
	p := new(Packet)
	for asked := 0; ; asked++ {
		query, err := s.read(asked)
		if err != nil {
			return
		}
		*p = Packet{Query: query, Client: s.client, Time: time.Now(), Stream: true, Reply: room[:0]}
		h := s.listener.acquire()
		step := h.offer(p)
		h.release()
		backlog := 0
		switch step {
		case Send:
			backlog = s.queue(p.Reply)
		case Wait, Pass:
			backlog = s.answerLater(step, *p)
		}
		p.Reply = nil // A connection that waits must not keep a large one alive.
		if backlog >= flushSize {
			s.flush(true)
			runtime.Gosched() // A client that never pauses would keep the core from all others.
		}
	}
}

// read returns the next query, which lasts until the next call. It sends the replies so far before it waits.
func (s *stream) read(asked int) ([]byte, error) {
	timeouts := &s.listener.handler.Load().Timeouts
	if timeouts.Queries > 0 && asked >= timeouts.Queries {
		return nil, net.ErrClosed
	}
	if !s.hasQuery() {
		s.flush(true)
		timeout := timeouts.Idle
		if asked == 0 {
			timeout = timeouts.First
		}
		// In this order, since Stop ends a read by a deadline of its own.
		_ = s.socket.SetReadDeadline(time.Now().Add(timeout))
		if err := s.listener.stopped.Err(); err != nil {
			return nil, err
		}
	}
	length, err := s.in.Peek(lengthSize)
	if err != nil {
		return nil, err
	}
	size := lengthSize + int(binary.BigEndian.Uint16(length))
	if size > s.in.Size() {
		return nil, bufio.ErrBufferFull
	}
	framed, err := s.in.Peek(size)
	if err != nil {
		return nil, err
	}
	_, err = s.in.Discard(size)
	return framed[lengthSize:], err
}

// hasQuery reports whether a whole query has been read ahead.
func (s *stream) hasQuery() bool {
	ahead, _ := s.in.Peek(s.in.Buffered())
	return len(ahead) >= lengthSize && len(ahead) >= lengthSize+int(binary.BigEndian.Uint16(ahead))
}

// answerLater answers a query beside the later ones. It returns the bytes that wait to be written.
func (s *stream) answerLater(step Step, p Packet) (backlog int) {
	if len(s.pipelined) == maxPipelined {
		s.flush(true)
	}
	s.pipelined <- struct{}{}
	p.Query, p.Reply = bytes.Clone(p.Query), nil
	workers.Go(func() {
		h := s.listener.acquire()
		if h.finish(step, &p, s.conn) {
			s.queue(p.Reply)
		}
		h.release()
		p.Reply = nil
		s.flush(false)
		<-s.pipelined
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.out)
}

// queue adds a reply to those that wait to be written, and returns their size.
// A client that leaves too much unread loses its connection.
func (s *stream) queue(reply []byte) (backlog int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.out)+len(reply) > 2*flushSize {
		if !s.unread.TakeN(s.client, len(reply)) {
			s.listener.handler.Load().lose(Busy)
			_ = s.socket.Close()
			return len(s.out)
		}
		s.charged += len(reply)
	}
	s.out = append(binary.BigEndian.AppendUint16(s.out, uint16(len(reply))), reply...)
	return len(s.out)
}

// flush writes the queued replies. If another goroutine is at it, that one takes
// them along, and flush waits for it only if told to.
func (s *stream) flush(wait bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.writing && wait {
		s.written.Wait()
	}
	if s.writing {
		return
	}
	s.writing = true
	if !wait && len(s.pipelined) > 1 { // Replies that are about to be ready share the write.
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}
	for len(s.out) > 0 {
		batch, charged := s.out, s.charged
		s.out, s.spare, s.charged = s.spare[:0], nil, 0
		s.mu.Unlock()
		s.write(batch)
		s.unread.ReturnN(s.client, charged)
		s.mu.Lock()
		if cap(batch) <= 2*flushSize {
			s.spare = batch
		}
	}
	s.writing = false
	s.written.Broadcast()
}

// write closes the connection if it fails: after part of a reply, no other could be read.
func (s *stream) write(b []byte) {
	h := s.listener.handler.Load()
	_ = s.socket.SetWriteDeadline(time.Now().Add(h.Timeouts.Write)) // If it is closed, Write says so.
	if _, err := s.conn.Write(b); err != nil && s.socket.Close() == nil {
		h.lose(SendFailed)
	}
}
