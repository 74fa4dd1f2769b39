// Package audit writes one JSON line for each kind of decision, and folds repeats.
//
// A decision goes one way: the fold table says whether it is a repeat, the
// queue holds it as a packed record, and one goroutine for each destination
// formats, seals and writes it. Only that goroutine ever waits for the destination.
package audit

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Config says where lines go, and which.
type Config struct {
	Path        string // "" is standard output
	DenialsOnly bool   // leave out "allow" lines
	Key         []byte // nil for no chain
}

// Log is one user's hold on a destination. Logs with the same destination share
// its fold table, queue and chain, so these outlast a reload.
type Log struct {
	sink        *sink
	denialsOnly bool
	key         []byte
	closed      atomic.Bool
}

// open holds the sinks in use. Its mutex also guards each sink's list of logs.
var open struct {
	sync.Mutex
	sinks []*sink
}

var dropped atomic.Uint64

// Dropped returns how many decisions this process has failed to write.
func Dropped() uint64 { return dropped.Load() }

// Open starts writing to a destination, or joins the logs that already do.
// Of their keys, the oldest is used, so a new key counts once a reload has succeeded.
func Open(c Config) (*Log, error) {
	path := c.Path
	if path != "" {
		var err error
		if path, err = filepath.Abs(path); err != nil {
			return nil, fmt.Errorf("audit file %s: %w", c.Path, err)
		}
	}
	l := &Log{denialsOnly: c.DenialsOnly, key: slices.Clone(c.Key)}

	open.Lock()
	defer open.Unlock()
	if i := slices.IndexFunc(open.sinks, func(s *sink) bool { return s.out.is(path) }); i >= 0 {
		l.sink = open.sinks[i]
	} else {
		out, err := openOutput(path)
		if err != nil {
			return nil, err
		}
		l.sink = newSink(out, l.key)
		open.sinks = append(open.sinks, l.sink)
	}
	l.sink.setLogs(append(l.sink.logs, l))
	return l, nil
}

// Record notes one decision. It keeps nothing of d and never waits for the
// destination. It reports false only after Close.
func (l *Log) Record(d *verdict.Decision, now time.Time) bool { return l.RecordN(d, 1, now) }

// RecordN notes n decisions that are all like d.
func (l *Log) RecordN(d *verdict.Decision, n int, now time.Time) bool {
	s := l.sink
	asker := askerOf(d.Client, d.Host)
	wanted := n > 0 && (d.Outcome != verdict.Allow || !l.denialsOnly)
	var k kind
	if wanted {
		k = kindOf(asker, d)
	}
	sh := &s.shards[asker>>shardShift]

	sh.mu.Lock()
	if l.closed.Load() {
		sh.mu.Unlock()
		return false
	}
	tick := s.tick.Load() // Under the mutex, so that a shard never sees time go back.
	sh.searches.asked(asker, tick)
	behind := wanted && s.count(&sh.table, k, tick, d, uint64(n), now)
	sh.mu.Unlock()

	if behind {
		yield()
	}
	return true
}

// Close ends this log. The last log of a destination writes all that is folded
// or deferred, and gives a stalled destination closeWait to take it.
func (l *Log) Close() error {
	if l.closed.Swap(true) {
		return nil
	}
	s := l.sink
	open.Lock()
	s.setLogs(slices.DeleteFunc(s.logs, func(other *Log) bool { return other == l }))
	last := len(s.logs) == 0
	if last {
		open.sinks = slices.DeleteFunc(open.sinks, func(other *sink) bool { return other == s })
	}
	open.Unlock()
	if !last {
		return nil
	}
	return s.close()
}
