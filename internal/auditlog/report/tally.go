package report

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"unsafe"

	"github.com/dnsguard/dnsguard/internal/auditlog"
)

const (
	// tallyBytes holds some 35,000 usual names that have only a count.
	tallyBytes = 4 << 20
	// smallTallyBytes is for a table whose first few thousand rows tell the whole story.
	smallTallyBytes = 1 << 20
	// keyBytes is what the map and the allocator cost for each key.
	keyBytes = 64
)

var seed = maphash.MakeSeed()

// tally keeps a weight and a T by key, exactly until its memory is full. Then it forgets
// the lighter half and lets in only a sample of new keys ("sample and hold"), so every
// figure is a lower bound and those of a heavy key are close. A cache of the latest
// keys would let a flood of new names push out all the others.
type tally[T any] struct {
	limit int // in bytes; 0 is tallyBytes
	index map[string]*item[T]
	bytes int
	odds  uint64 // a new key gets in with one chance in odds+1 for each unit of its weight
	dice  rand.PCG
}

type item[T any] struct {
	value  T
	key    string
	weight uint64
	bytes  int
}

// counts is a tally whose weights are all that it keeps.
type counts = tally[struct{}]

// add adds weight to a key, and returns its item, or nil if the key is left out.
func (t *tally[T]) add(key string, weight uint64) *item[T] {
	if t.bytes > cmp.Or(t.limit, tallyBytes) {
		t.halve()
	}
	it := t.index[key]
	if it == nil {
		if t.dice.Uint64()&t.odds >= weight {
			return nil
		}
		if t.index == nil {
			t.index = map[string]*item[T]{}
		}
		it = &item[T]{key: strings.Clone(key)}
		t.index[it.key] = it
		t.charge(it, keyBytes+int(unsafe.Sizeof(*it))+len(key))
	}
	it.weight += weight
	return it
}

// charge notes memory that an item has come to hold.
func (t *tally[T]) charge(it *item[T], bytes int) {
	it.bytes += bytes
	t.bytes += bytes
}

func (t *tally[T]) halve() {
	items := t.sorted()
	clear(t.index)
	t.bytes, t.odds = 0, 2*t.odds+1
	for _, it := range items {
		if t.bytes > cmp.Or(t.limit, tallyBytes)/2 {
			return
		}
		t.index[it.key] = it
		t.bytes += it.bytes
	}
}

func (t *tally[T]) exact() bool { return t.odds == 0 }

// sorted returns the items, the heaviest first.
func (t *tally[T]) sorted() []*item[T] {
	items := make([]*item[T], 0, len(t.index))
	for _, it := range t.index {
		items = append(items, it)
	}
	slices.SortFunc(items, func(a, b *item[T]) int {
		if a.weight != b.weight {
			return cmp.Compare(b.weight, a.weight)
		}
		return cmp.Compare(a.key, b.key)
	})
	return items
}

func (t *tally[T]) rows() []Row {
	rows := make([]Row, 0, len(t.index))
	for _, it := range t.sorted() {
		rows = append(rows, Row{auditlog.Text(it.key), it.weight})
	}
	return rows
}

// joiner makes one key of several texts.
type joiner []byte

// separator is a byte that no guard writes.
const separator = "\xff"

// join returns a key that lasts until the next call.
func (j *joiner) join(parts ...string) string {
	*j = (*j)[:0]
	for _, part := range parts {
		*j = append(append(*j, part...), separator...)
	}
	return unsafe.String(unsafe.SliceData(*j), len(*j))
}

func split(key string) (parts []auditlog.Text) {
	for part := range strings.SplitSeq(key, separator) {
		parts = append(parts, auditlog.Text(part))
	}
	return parts
}
