package fastpath

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	lengthSize = 2
	// maxStreamQuery is several times the largest question with padding. A longer query ends its connection.
	maxStreamQuery = 4096
)

// stream is one TCP connection. It answers its queries in order, as CoreDNS does.
type stream struct {
	net.Conn
	answering
	listener *tcpListener
	closed   func()
	timeouts Timeouts
	asked    int
	in       *bufio.Reader
	out      *bufio.Writer
	packet   Packet
	length   [lengthSize]byte
	reply    [dns.MinMsgSize]byte
}

func newStream(conn net.Conn, l *tcpListener, client netip.Addr, closed func()) *stream {
	s := &stream{Conn: conn, listener: l, closed: sync.OnceFunc(closed), packet: Packet{Client: client}}
	s.in, s.out = bufio.NewReaderSize(conn, lengthSize+maxStreamQuery), bufio.NewWriterSize(s, replyRoom)
	return s
}

// serve answers queries until one has to be passed on, and returns that.
func (s *stream) serve() (query []byte, err error) {
	defer s.out.Flush() // If it fails, so does the next write or read.
	for p := &s.packet; ; {
		if p.Query, err = s.read(); err != nil {
			return nil, err
		}
		switch p.Time, p.Reply = time.Now(), s.reply[:0]; s.answer(p) {
		case Pass:
			return bytes.Clone(p.Query), nil
		case Send:
			_, _ = s.out.Write(binary.BigEndian.AppendUint16(s.length[:0], uint16(len(p.Reply))))
			if _, err := s.out.Write(p.Reply); err != nil {
				return nil, err
			}
		default:
			return nil, net.ErrClosed
		}
	}
}

func (s *stream) answer(p *Packet) Step {
	s.take(&s.listener.binder)
	step := s.answerer.Answer(p)
	s.binding.release()
	if step != Wait {
		return step
	}
	// Earlier replies do not wait for this one, and a reload does not wait for an asker who is slow to take them.
	if s.out.Flush() != nil {
		return Drop
	}
	b := s.listener.acquire()
	defer b.release()
	return b.handler.Await(p)
}

// read returns the next query, which lasts until the next call. It sends the replies so far before it waits.
func (s *stream) read() ([]byte, error) {
	s.timeouts = s.listener.binding.Load().handler.Timeouts()
	if s.asked++; s.timeouts.Queries > 0 && s.asked > s.timeouts.Queries {
		return nil, net.ErrClosed
	} else if s.asked%batchSize == 0 {
		runtime.Gosched() // An asker who never pauses would keep the core from all others.
	}
	if !s.hasQuery() {
		patience := s.timeouts.Idle
		if s.asked == 1 {
			patience = s.timeouts.First
		}
		if err := s.out.Flush(); err != nil {
			return nil, err
		}
		// In this order, since Yield ends a read by a deadline of its own.
		if _ = s.SetReadDeadline(time.Now().Add(patience)); s.listener.yielded.Load() {
			return nil, net.ErrClosed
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

// Write closes the connection if it fails: after part of a reply, no other could be read.
func (s *stream) Write(b []byte) (int, error) {
	_ = s.SetWriteDeadline(time.Now().Add(s.timeouts.Write)) // If it is closed, Write says so.
	n, err := s.Conn.Write(b)
	if err != nil {
		_ = s.Conn.Close()
	}
	return n, err
}

func (s *stream) Close() error {
	s.closed()
	return s.Conn.Close()
}
