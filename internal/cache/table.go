package cache

import (
	"container/heap"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

// table keeps entries within a bound on their weight. Each counts against the
// client that had it resolved, and a full table evicts from the client that has
// most, so a flood of new names pushes out only the flooder's own. Within one
// client's entries, those that were used again get a second chance.
type table struct {
	seed   maphash.Seed
	shards [64]shard

	mu      sync.Mutex // taken before a shard's; guards all changes
	limit   int
	entries int
	weight  int
	owners  map[netip.Addr]*owner
	largest ownerHeap
}

type shard struct {
	mu      sync.RWMutex
	entries map[uint64]*Entry // by the hash of their Key, which keeps a look-up to few cache lines
	_       [32]byte          // a cache line each
}

type owner struct {
	client netip.Addr
	weight int
	oldest *Entry // of a ring
	place  int    // in the heap
}

func newTable(limit int) *table {
	t := &table{limit: limit, seed: maphash.MakeSeed(), owners: map[netip.Addr]*owner{}}
	for i := range t.shards {
		t.shards[i].entries = map[uint64]*Entry{}
	}
	return t
}

// place returns where a key belongs. Of two keys with one hash, the newer entry replaces the other.
func (t *table) place(key *Key) (s *shard, hash uint64) {
	hash = maphash.String(t.seed, key.Host) + uint64(key.Type)
	if key.Alias != "" {
		hash = maphash.Comparable(t.seed, [2]uint64{hash, maphash.String(t.seed, key.Alias)})
	}
	return &t.shards[hash%uint64(len(t.shards))], hash
}

// get returns the entry in force, or nil.
func (t *table) get(key Key, now time.Time) *Entry {
	s, hash := t.place(&key)
	s.mu.RLock()
	e := s.entries[hash]
	s.mu.RUnlock()
	if e == nil || e.Type != key.Type || e.Host != key.Host || e.Alias != key.Alias {
		return nil
	}
	if successor := e.successor.Load(); successor != nil && successor.inForce(now) {
		t.promote(e, successor)
		e = successor
	}
	if !now.Before(e.Expires) {
		return nil
	}
	if !e.used.Load() {
		e.used.Store(true)
	}
	return e
}

func (t *table) put(e *Entry, client netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.insert(e, client)
}

// queue makes e the successor of the entry with its key, if there still is one.
func (t *table) queue(e *Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, hash := t.place(&e.Key)
	current := s.entries[hash]
	if current == nil || current.Key != e.Key {
		return
	}
	before := totalWeight(current)
	current.successor.Store(e)
	t.charge(current.owner, totalWeight(current)-before)
	t.makeRoom(0)
}

func (t *table) promote(e, successor *Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.owner != nil && e.successor.Load() == successor {
		t.insert(successor, e.owner.client)
	}
}

func totalWeight(e *Entry) int {
	if successor := e.successor.Load(); successor != nil {
		return e.weight() + successor.weight()
	}
	return e.weight()
}

func (t *table) insert(e *Entry, client netip.Addr) {
	s, hash := t.place(&e.Key)
	if old := s.entries[hash]; old != nil {
		t.unlink(old)
	}
	weight := e.weight()
	t.makeRoom(weight)
	o := t.owners[client]
	if o == nil {
		o = &owner{client: client, oldest: e}
		e.prev, e.next = e, e
		t.owners[client] = o
		heap.Push(&t.largest, o)
	} else {
		e.prev, e.next = o.oldest.prev, o.oldest
		e.prev.next, e.next.prev = e, e
	}
	e.owner = o
	t.entries++
	t.charge(o, weight)
	s.mu.Lock()
	s.entries[hash] = e
	s.mu.Unlock()
}

func (t *table) charge(o *owner, weight int) {
	t.weight += weight
	o.weight += weight
	if o.weight > 0 {
		heap.Fix(&t.largest, o.place)
		return
	}
	heap.Remove(&t.largest, o.place)
	delete(t.owners, o.client)
}

func (t *table) makeRoom(weight int) {
	// Enough to pass over a busy client's working set, yet a bound on the time under the lock.
	const secondChances = 4096
	for t.entries > 0 && t.weight+weight > t.limit {
		o := t.largest[0]
		for i := 0; i < secondChances && o.oldest.used.Swap(false); i++ {
			o.oldest = o.oldest.next
		}
		t.remove(o.oldest)
	}
}

func (t *table) remove(e *Entry) {
	t.unlink(e)
	s, hash := t.place(&e.Key)
	s.mu.Lock()
	delete(s.entries, hash)
	s.mu.Unlock()
}

// unlink takes e from its owner. Readers find it until its shard drops it.
func (t *table) unlink(e *Entry) {
	o := e.owner
	if o.oldest == e {
		o.oldest = e.next
	}
	e.prev.next, e.next.prev = e.next, e.prev
	e.owner, e.prev, e.next = nil, nil, nil
	t.entries--
	t.charge(o, -totalWeight(e))
}

func (t *table) resize(limit int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit = limit
	t.makeRoom(0)
}

// rewrite replaces each entry by what change returns, or removes it if that is nil. Successors are dropped.
func (t *table) rewrite(change func(*Entry) *Entry) {
	now := time.Now()
	for i := range t.shards {
		t.mu.Lock()
		for _, e := range t.shards[i].entries {
			current := e
			if successor := e.successor.Load(); successor != nil && successor.inForce(now) {
				current = successor
			}
			switch changed := change(current); changed {
			case nil:
				t.remove(e)
			case e:
				t.charge(e.owner, e.weight()-totalWeight(e))
				e.successor.Store(nil)
			default:
				t.insert(changed, e.owner.client)
			}
		}
		t.mu.Unlock()
	}
}

// sweep frees the expired entries of one shard.
func (t *table) sweep(shard int, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.shards[shard%len(t.shards)].entries {
		successor := e.successor.Load()
		if !now.Before(e.Expires) && (successor == nil || !now.Before(successor.Expires)) {
			t.remove(e)
		}
	}
}

func (t *table) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries
}

// ownerHeap has the owner with the most weight first.
type ownerHeap []*owner

func (h ownerHeap) Len() int           { return len(h) }
func (h ownerHeap) Less(i, j int) bool { return h[i].weight > h[j].weight }

func (h ownerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *ownerHeap) Push(x any) {
	o := x.(*owner)
	o.place, *h = len(*h), append(*h, o)
}

func (h *ownerHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
