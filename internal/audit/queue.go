package audit

import (
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	chunkSize = 16 << 10
	// maxHeld bounds all the records of a destination, folded or ready.
	maxHeld = 24 << 20
	// Past maxHeldToFold repeats go unfolded, which leaves room for some 40,000 ready lines.
	maxHeldToFold = 20 << 20
	// A writer with more than behindChunks to write is offered the processor.
	behindChunks = 64
)

// chunk is a run of records.
type chunk struct{ records []byte }

var spareChunks = sync.Pool{New: func() any { return &chunk{make([]byte, 0, chunkSize)} }}

// loss is the decisions that found the queue full.
type loss struct {
	count uint64
	since time.Time
}

// queue holds records until they are written, within a bound.
type queue struct {
	wake chan struct{} // tells the writer that there is work

	mu        sync.Mutex
	ready     []*chunk
	folded    [foldTicks + 1][]*chunk // first repeats, by the tick at which they are due
	collected uint32                  // the last tick whose first repeats were taken
	held      int                     // bytes, from when a chunk is made until it is released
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
	if q.held+max(size, chunkSize) > limit {
		return nil
	}
	var c *chunk
	if size > chunkSize {
		c = &chunk{make([]byte, 0, size)}
	} else {
		c = spareChunks.Get().(*chunk)
	}
	q.held += cap(c.records)
	*list = append(*list, c)
	return c
}

// push makes a line ready, or counts it as lost. It reports whether the writer is falling behind.
func (q *queue) push(d *verdict.Decision, n uint64, now time.Time) (queued, behind bool) {
	size := maxPacked(d)
	q.mu.Lock()
	before := len(q.ready)
	c := q.room(&q.ready, size, maxHeld)
	if c != nil {
		c.records = pack(c.records, 0, d, n, now)
		q.unwritten += n
	} else {
		if q.lost.count == 0 {
			q.lost.since = now
		}
		q.lost.count += n
		dropped.Add(n)
	}
	after := len(q.ready)
	q.mu.Unlock()
	if before == 0 {
		q.signal()
	}
	return c != nil, after > before && after > behindChunks
}

// hold keeps the first repeat of a kind until the tick due, if there is room and time.
func (q *queue) hold(k kind, due uint32, d *verdict.Decision, now time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if due <= q.collected {
		return false
	}
	c := q.room(&q.folded[due%uint32(len(q.folded))], maxPacked(d), maxHeldToFold)
	if c != nil {
		c.records = pack(c.records, k, d, 0, now)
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
	q.held -= cap(c.records)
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
