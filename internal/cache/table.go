package cache

import (
	"container/heap"
	"hash/maphash"
	"net/netip"
	"sync"
	"time"
)

// table holds hosts within a bound. Each host counts against the client that
// had it resolved, and a full table evicts from the client that has most, so a
// flood of new names pushes out only the flooder's own. Within one client's
// hosts, those that were asked again get a second chance.
type table struct {
	limit  int
	seed   maphash.Seed
	shards [64]shard

	mu      sync.Mutex // taken before a shard's; guards all changes
	hosts   int
	weight  int
	owners  map[netip.Addr]*owner
	largest ownerHeap
}

type shard struct {
	mu    sync.RWMutex
	hosts map[string]*Entry
	_     [32]byte // a cache line each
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
		t.shards[i].hosts = map[string]*Entry{}
	}
	return t
}

func (t *table) shard(host string) *shard {
	return &t.shards[maphash.String(t.seed, host)%uint64(len(t.shards))]
}

// get returns the host's records unless they have expired.
func (t *table) get(host string, now time.Time) *Entry {
	s := t.shard(host)
	s.mu.RLock()
	h := s.hosts[host]
	s.mu.RUnlock()
	if h == nil || !now.Before(h.Expires) {
		return nil
	}
	if !h.asked.Load() {
		h.asked.Store(true)
	}
	return h
}

func (t *table) put(h *Entry, client netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.shard(h.Host)
	if old := s.hosts[h.Host]; old != nil {
		t.unlink(old)
	}
	weight := h.weight()
	for t.hosts > 0 && t.weight+weight > t.limit {
		t.evict()
	}
	o := t.owners[client]
	if o == nil {
		o = &owner{client: client, oldest: h}
		h.prev, h.next = h, h
		t.owners[client] = o
		heap.Push(&t.largest, o)
	} else {
		h.prev, h.next = o.oldest.prev, o.oldest
		h.prev.next, h.next.prev = h, h
	}
	h.owner = o
	t.hosts, t.weight, o.weight = t.hosts+1, t.weight+weight, o.weight+weight
	heap.Fix(&t.largest, o.place)
	s.mu.Lock()
	s.hosts[h.Host] = h
	s.mu.Unlock()
}

func (t *table) evict() {
	// Enough to pass over a busy client's working set, yet a bound on the time under the lock.
	const secondChances = 4096
	o := t.largest[0]
	for i := 0; i < secondChances && o.oldest.asked.Swap(false); i++ {
		o.oldest = o.oldest.next
	}
	t.remove(o.oldest)
}

func (t *table) remove(h *Entry) {
	t.unlink(h)
	s := t.shard(h.Host)
	s.mu.Lock()
	delete(s.hosts, h.Host)
	s.mu.Unlock()
}

// unlink takes h from its owner. Readers find it until its shard drops it.
func (t *table) unlink(h *Entry) {
	o, weight := h.owner, h.weight()
	t.hosts, t.weight, o.weight = t.hosts-1, t.weight-weight, o.weight-weight
	if o.oldest == h {
		o.oldest = h.next
	}
	h.prev.next, h.next.prev = h.next, h.prev
	h.owner, h.prev, h.next = nil, nil, nil
	if o.weight > 0 {
		heap.Fix(&t.largest, o.place)
		return
	}
	heap.Remove(&t.largest, o.place)
	delete(t.owners, o.client)
}

// sweep frees the expired hosts of one shard.
func (t *table) sweep(shard int, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.shards[shard%len(t.shards)].hosts {
		if !now.Before(h.Expires) {
			t.remove(h)
		}
	}
}

func (t *table) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.hosts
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
