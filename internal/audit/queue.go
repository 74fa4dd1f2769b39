package audit

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	chunkSize = 16 << 10
	// maxQueued bounds all the records of a destination, folded or ready.
	maxQueued = 24 << 20
	// Past maxQueuedToFold repeats go unfolded, which leaves room for some 40,000 ready lines.
	maxQueuedToFold = 20 << 20
	// A writer with more than behindChunks to write is offered the processor.
	behindChunks = 64
)

// chunk is a run of records.
type chunk struct{ records []byte }

var spareChunks = sync.Pool{New: func() any { return &chunk{make([]byte, 0, chunkSize)} }}

// loss is the decisions and traffic lines that found the queue full.
type loss struct {
	count uint64
	since time.Time
}

// queue holds records until they are written, within a bound.
type queue struct {
	wake    chan struct{} // tells the writer that there is work
	dropped *atomic.Uint64

	mu        sync.Mutex
	ready     []*chunk
	folded    [foldTicks + 1][]*chunk // first repeats, by the tick at which they are due
	collected uint32                  // the last tick whose first repeats were taken
	size      int                     // bytes, from when a chunk is made until it is released
	unwritten uint64                  // decisions that were made ready and are not written yet
	lost      loss
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// room returns the chunk of list that has room for size bytes, or nil if a new one would pass limit.
func (q *queue) room(list *[]*chunk, size, limit int) *chunk {
	if n := len(*list); n > 0 {
		if c := (*list)[n-1]; cap(c.records)-len(c.records) >= size {
			return c
		}
	}
	if q.size+max(size, chunkSize) > limit {
		return nil
	}
	var c *chunk
	if size > chunkSize {
		c = &chunk{make([]byte, 0, size)}
	} else {
		c = spareChunks.Get().(*chunk)
	}
	q.size += cap(c.records)
	*list = append(*list, c)
	return c
}

// push makes ready a line that stands for n decisions, or counts it as lost.
// It reports whether the writer is falling behind.
func (q *queue) push(f fields, n uint64, now time.Time) (queued, behind bool) {
	size := headerLen + len(f)
	q.mu.Lock()
	before := len(q.ready)
	c := q.room(&q.ready, size, maxQueued)
	if c != nil {
		c.records = appendRecord(c.records, n, now, f)
		q.unwritten += n
	} else {
		if q.lost.count == 0 {
			q.lost.since = now
		}
		q.lost.count += max(n, 1)
		q.dropped.Add(max(n, 1))
	}
	after := len(q.ready)
	q.mu.Unlock()
	if before == 0 {
		q.signal()
	}
	return c != nil, after > before && after > behindChunks
}

// fold keeps the first repeat of a kind until the tick due, if there is room and time.
func (q *queue) fold(k kind, due uint32, f fields, now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if due <= q.collected {
		return false
	}
	c := q.room(&q.folded[due%uint32(len(q.folded))], headerLen+len(f), maxQueuedToFold)
	if c != nil {
		c.records = appendRecord(c.records, uint64(k), now, f)
	}
	return c != nil
}

// takeFolded returns the first repeats that are due at tick.
func (q *queue) takeFolded(tick uint32) (chunks []*chunk) {
	q.mu.Lock()
	defer q.mu.Unlock()
	list := &q.folded[tick%uint32(len(q.folded))]
	chunks, *list, q.collected = *list, nil, tick
	return chunks
}

// pushFolded makes ready a chunk from takeFolded, whose records now count n decisions.
func (q *queue) pushFolded(c *chunk, n uint64) {
	q.mu.Lock()
	q.ready = append(q.ready, c)
	q.unwritten += n
	q.mu.Unlock()
	q.signal()
}

// takeReady returns all that is ready, and reuses spare as the next list.
func (q *queue) takeReady(spare []*chunk) (chunks []*chunk) {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(spare)
	chunks, q.ready = q.ready, spare[:0]
	return chunks
}

func (q *queue) takeLoss() (lost loss) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lost, q.lost = q.lost, loss{}
	return lost
}

// release frees a chunk whose records have been formatted.
func (q *queue) release(c *chunk) {
	q.mu.Lock()
	q.size -= cap(c.records)
	q.mu.Unlock()
	if cap(c.records) == chunkSize {
		c.records = c.records[:0]
		spareChunks.Put(c)
	}
}

// wrote notes that n decisions have reached the destination, and returns how many have not.
func (q *queue) wrote(n uint64) (unwritten uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unwritten -= n
	return q.unwritten
}
