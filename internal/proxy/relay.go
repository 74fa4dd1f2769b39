package proxy

import (
	"errors"
	"io"
	"math"
	"syscall"
	"time"
)

const (
	// maxPipes bounds the pipes in use. Each takes two files and up to 1 MiB,
	// and Linux gives a user only 64 of that size.
	maxPipes = 32
	// lastWrite is how long a side may take to accept what the other sent before its reset.
	lastWrite = time.Second
	untilEOF  = math.MaxInt64
)

// relay copies both ways until both have ended. The copies get goroutines of their
// own, since the stack that parsing and dialling grew would be most of an idle connection's cost.
func (s *session) relay() {
	go s.copyHalf(s.server, s.client)
	go s.copyHalf(s.client, s.server)
}

func (s *session) copyHalf(dst, src *stream) {
	s.halfDone(dst, src, s.copy(dst, src, untilEOF))
}

// halfDone passes the end of one direction on: an orderly one as a half-close, and any other as a reset.
func (s *session) halfDone(dst, src *stream, err error) {
	switch {
	case !errors.Is(err, io.EOF):
		// The other direction still delivers what has arrived, and then sees an end.
		s.broken.Store(true)
		dst.shutdown(syscall.SHUT_RD)
		_ = src.tcp.SetWriteDeadline(time.Now().Add(lastWrite))
	case s.halvesDone.Load() == 0 && !s.broken.Load():
		dst.closeWrite()
	}
	if src == s.client {
		s.clientDone.Store(true)
	}
	if s.halvesDone.Add(1) == 2 {
		s.finish()
	}
}

// copy is the one copy loop. It moves n bytes, or returns io.EOF if src ends first.
func (s *session) copy(dst, src *stream, n int64) error {
	for n > 0 {
		if err := src.wait(); err != nil {
			return err
		}
		bulk := len(src.pending) == maxHead
		written, err := dst.Write(src.pending[:min(int64(len(src.pending)), n)])
		src.consume(written)
		n -= int64(written)
		if err == nil && bulk && n > 0 && src.conn == src.tcp && dst.conn == dst.tcp {
			n, err = s.proxy.pipes.splice(dst, src, n)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
