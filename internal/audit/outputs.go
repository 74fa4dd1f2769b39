package audit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
)

// Stream is where lines go when no file is named.
type Stream uint8

// The streams.
const (
	Stdout Stream = iota
	Stderr
	Nowhere
)

// Config says where lines go, and which.
type Config struct {
	Path        string // a file; if empty, Stream applies
	Stream      Stream
	DenialsOnly bool   // leave out "allow" and traffic lines
	Key         []byte // nil for no chain
}

// Outputs is the destinations in use. Logs that it opens on one destination share
// a fold table, a queue and a chain, so these outlast a reload. The zero value is ready.
type Outputs struct {
	dropped atomic.Uint64

	mu    sync.Mutex // also guards each sink's list of logs
	sinks []*sink
}

// Dropped returns how many decisions and traffic lines could not be written.
func (o *Outputs) Dropped() uint64 { return o.dropped.Load() }

// Open starts writing to a destination, or joins the logs that already do.
// Of their keys, the oldest is used, so a new key counts once a reload has succeeded.
func (o *Outputs) Open(c Config) (*Log, error) {
	l := &Log{outputs: o, denialsOnly: c.DenialsOnly, key: slices.Clone(c.Key)}
	var to destination
	switch {
	case c.Path != "":
		path, err := filepath.Abs(c.Path)
		if err != nil {
			return nil, fmt.Errorf("audit file %s: %w", c.Path, err)
		}
		to.path = path
	case c.Stream == Nowhere:
		return l, nil
	case c.Stream == Stderr:
		to.stream = os.Stderr
	default:
		to.stream = os.Stdout
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if i := slices.IndexFunc(o.sinks, func(s *sink) bool { return s.out.is(to) }); i >= 0 {
		l.sink = o.sinks[i]
	} else {
		out, err := openOutput(to)
		if err != nil {
			return nil, err
		}
		l.sink = newSink(out, l.key, &o.dropped)
		o.sinks = append(o.sinks, l.sink)
	}
	l.sink.setLogs(append(l.sink.logs, l))
	return l, nil
}

// leave takes l off its sink, and reports whether it was the last log there.
func (o *Outputs) leave(l *Log) (last bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.sink.setLogs(slices.DeleteFunc(l.sink.logs, func(other *Log) bool { return other == l }))
	if len(l.sink.logs) > 0 {
		return false
	}
	o.sinks = slices.DeleteFunc(o.sinks, func(other *sink) bool { return other == l.sink })
	return true
}
