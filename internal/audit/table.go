package audit

const (
	shardBits  = 5
	shardShift = 64 - shardBits
	ways       = 8
	// maxBuckets gives all shards together 524,288 slots in 8 MB, of which
	// 200,000 can be in use before more than a few buckets overflow.
	maxBuckets = 2048
)

// slot is a kind whose first line has been written.
type slot struct {
	kind    kind
	repeats uint32 // if not 0, the queue holds a record that waits for this count
	due     uint32 // the tick at which its window ends
}

func (s *slot) live(tick uint32) bool { return s.repeats > 0 || s.due > tick }

// table is a set-associative cache of slots. It holds no pointers, and a slot
// whose window ended without a repeat is free again with no sweep.
type table struct {
	buckets [][ways]slot // a power of two of them, or none
}

func (t *table) bucket(k kind) *[ways]slot {
	return &t.buckets[int(k/ways)&(len(t.buckets)-1)]
}

// find returns the live slot of k, or nil. The search starts at a way that k
// chooses, so it mostly ends there too.
func (t *table) find(k kind, tick uint32) *slot {
	if len(t.buckets) == 0 {
		return nil
	}
	b := t.bucket(k)
	for i := range kind(ways) {
		if s := &b[(k+i)%ways]; s.kind == k && s.live(tick) {
			return s
		}
	}
	return nil
}

// add makes room for s by growing or, at full size, by forgetting a kind that
// has no repeats. If there is none, s is left out and its repeats go unfolded.
func (t *table) add(s slot, tick uint32) {
	for !t.place(s, tick) {
		if len(t.buckets) == maxBuckets {
			const endOfTime = 1<<32 - 1 // when only slots with repeats are live
			t.place(s, endOfTime)
			return
		}
		t.resize(max(1, 2*len(t.buckets)), tick)
	}
}

// place puts s in a slot that is not live at tick, if its bucket has one.
func (t *table) place(s slot, tick uint32) bool {
	if len(t.buckets) == 0 {
		return false
	}
	b := t.bucket(s.kind)
	for i := range kind(ways) {
		if free := &b[(s.kind+i)%ways]; !free.live(tick) {
			*free = s
			return true
		}
	}
	return false
}

// resize moves the live slots to n buckets, unless they do not fit. They always fit twice as many.
func (t *table) resize(n int, tick uint32) {
	next := table{make([][ways]slot, n)}
	for i := range t.buckets {
		for _, s := range &t.buckets[i] {
			if s.live(tick) && !next.place(s, tick) {
				return
			}
		}
	}
	*t = next
}

// shrink gives back the memory that a burst took.
func (t *table) shrink(tick uint32) {
	live := 0
	for i := range t.buckets {
		for way := range ways {
			if t.buckets[i][way].live(tick) {
				live++
			}
		}
	}
	n := len(t.buckets)
	for n > 2*live {
		n /= 2
	}
	if n < len(t.buckets) {
		t.resize(n, tick)
	}
}
