package audit

import (
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Windows are counted in ticks, which no change of the wall clock can move.
// Each has one tick more than its length, since it starts in the middle of one.
const (
	tickLength  = 250 * time.Millisecond
	foldTicks   = uint32(10*time.Second/tickLength) + 1
	searchTicks = uint32(5*time.Second/tickLength) + 1
)

// closeWait is well inside the time that a supervisor allows between SIGTERM and SIGKILL.
const closeWait = 1500 * time.Millisecond

// sink is all that the logs of one destination share.
type sink struct {
	out       *output
	closing   chan struct{} // closed when the last log is
	flushed   chan struct{} // closed when the queue will get no more
	written   chan struct{} // closed when the writer has ended
	abandoned chan struct{} // closed when Close waits no longer

	logs     []*Log // guarded by the mutex of Outputs
	key      atomic.Pointer[[]byte]
	tick     atomic.Uint32
	shards   [1 << shardBits]shard
	deferred atomic.Int32
	flows    flows
	queue    queue
}

// shard is the state of the pairs that share their top bits. Its mutex is taken before the queue's.
type shard struct {
	mu       sync.Mutex
	table    table
	searches searches
	scratch  fields
}

func newSink(out *output, key []byte, dropped *atomic.Uint64) *sink {
	s := &sink{
		out:       out,
		closing:   make(chan struct{}),
		flushed:   make(chan struct{}),
		written:   make(chan struct{}),
		abandoned: make(chan struct{}),
		queue:     queue{wake: make(chan struct{}, 1), dropped: dropped},
	}
	s.key.Store(&key)
	go s.keepTime()
	go (&writer{sink: s}).run()
	return s
}

// setLogs takes a new list of logs, and the oldest key among them.
func (s *sink) setLogs(logs []*Log) {
	s.logs = logs
	if len(logs) == 0 {
		return
	}
	var key []byte
	for _, l := range logs {
		if key == nil {
			key = l.key
		}
	}
	s.key.Store(&key)
	s.queue.signal()
}

// maxFoldedResolved bounds the addresses of a folded line, so that large answers
// cannot use up the room for folding. The first line of the kind lists them all.
const maxFoldedResolved = 32

// count folds n decisions into an earlier one or gives them a line, and reports whether
// the writer is falling behind. Most repeats never call format. The caller holds sh's mutex.
func (s *sink) count(sh *shard, k kind, tick uint32, n uint64, now time.Time, format func(maxResolved int) fields) (behind bool) {
	first := sh.table.find(k, tick)
	if first != nil && n <= uint64(math.MaxUint32-first.repeats) {
		if first.repeats > 0 || s.queue.fold(k, first.due, format(maxFoldedResolved), now) {
			first.repeats += uint32(n)
			return false
		}
	}
	queued, behind := s.queue.push(format(math.MaxInt), n, now)
	if queued && first == nil {
		sh.table.add(slot{kind: k, due: tick + foldTicks}, tick)
	}
	return behind
}

// yield lets the writer run. On one processor a busy caller would
// otherwise keep it waiting for 10 ms or more after each of its system calls.
func yield() { runtime.Gosched() }

// keepTime ends windows as they fall due, and all of them when the sink closes.
// It never waits for the destination.
func (s *sink) keepTime() {
	defer close(s.flushed)
	ticker := time.NewTicker(tickLength)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			tick := s.tick.Add(1)
			s.endSearches(tick)
			s.endFolds(tick)
			if tick%trafficTicks == 0 {
				s.flows.flush(&s.queue)
			}
			sh := &s.shards[tick%uint32(len(s.shards))]
			sh.mu.Lock()
			sh.table.shrink(tick)
			sh.scratch = nil
			sh.mu.Unlock()
		case <-s.closing:
			// This takes every shard's mutex, so it also waits out the calls that found their log open.
			s.endSearches(math.MaxUint32)
			for range foldTicks {
				s.endFolds(s.tick.Add(1))
			}
			s.flows.flush(&s.queue)
			return
		}
	}
}

// endFolds gives the first repeats that are due their counts, and makes them ready.
func (s *sink) endFolds(tick uint32) {
	for _, c := range s.queue.takeFolded(tick) {
		var total uint64
		for r := record(c.records); len(r) > 0; r = r.next() {
			sh := &s.shards[r.kind()>>shardShift]
			sh.mu.Lock()
			first := sh.table.find(r.kind(), tick)
			r.setCount(uint64(first.repeats))
			*first = slot{}
			sh.mu.Unlock()
			total += r.count()
		}
		s.queue.pushFolded(c, total)
	}
}

func (s *sink) close() error {
	close(s.closing)
	select {
	case <-s.written:
		return nil
	case <-time.After(closeWait):
		close(s.abandoned)
		lost := s.queue.wrote(0)
		s.queue.dropped.Add(lost)
		return fmt.Errorf("audit: %s is stalled or full; up to %d decisions were not written", s.out, lost)
	}
}
