// Package logpipe keeps a stalled output from stalling those who log to it.
// CoreDNS logs before it reloads or stops, so a full pipe would hang both.
package logpipe

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	maxQueued = 1024
	// patience is long enough for a live reader, so that the last lines before an exit are not lost.
	patience = 200 * time.Millisecond
)

// Writer writes through while the output keeps up. While it does not, lines
// queue up to a bound and are then dropped.
type Writer struct {
	queue   chan line
	stalled atomic.Bool
}

type line struct {
	text    []byte
	written chan struct{}
}

// New returns a Writer to out, for the life of the process.
func New(out io.Writer) *Writer {
	w := &Writer{queue: make(chan line, maxQueued)}
	go func() {
		for l := range w.queue {
			_, _ = out.Write(l.text) // There is nowhere to report a failure to log.
			w.stalled.Store(false)
			close(l.written)
		}
	}()
	return w
}

// Write never fails.
func (w *Writer) Write(text []byte) (int, error) {
	l := line{bytes.Clone(text), make(chan struct{})}
	select {
	case w.queue <- l:
	default:
		return len(text), nil
	}
	if !w.stalled.Load() {
		select {
		case <-l.written:
		case <-time.After(patience):
			w.stalled.Store(true)
		}
	}
	return len(text), nil
}
