package report

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/auditlog"
)

const (
	// tallyBytes holds some 70,000 usual names.
	tallyBytes = 6 << 20
	// keyBytes is what a key costs beside its text.
	keyBytes = 64
)

var seed = maphash.MakeSeed()

// tally counts by key, exactly until its memory is full. Then it forgets the
// rarer half and lets in only a sample of new keys ("sample and hold"), so
// every count is a lower bound and that of a frequent key is close.
type tally struct {
	index  map[string]int32
	counts []uint64
	bytes  int
	odds   uint64 // a new key gets in with one chance in odds+1 for each of its counts
	dice   rand.PCG
	// marks has a bit set for each key. It fits the cache, so most strangers never touch the map.
	marks [1 << 13]uint64
}

func (t *tally) add(key string, n uint64) {
	if word, bit := t.mark(key); *word&bit != 0 {
		if i, ok := t.index[key]; ok {
			t.counts[i] += n
			return
		}
	}
	if t.dice.Uint64()&t.odds < n {
		t.insert(strings.Clone(key), n)
	}
}

func (t *tally) mark(key string) (word *uint64, bit uint64) {
	hash := maphash.String(seed, key)
	return &t.marks[hash/64%uint64(len(t.marks))], 1 << (hash % 64)
}

func (t *tally) insert(key string, n uint64) {
	if t.index == nil {
		t.index = map[string]int32{}
	}
	word, bit := t.mark(key)
	*word |= bit
	t.index[key], t.counts = int32(len(t.counts)), append(t.counts, n)
	if t.bytes += keyBytes + len(key); t.bytes <= tallyBytes {
		return
	}
	rows := t.rows()
	*t = tally{odds: 2*t.odds + 1, dice: t.dice}
	for _, row := range rows {
		if t.bytes > tallyBytes/2 {
			break
		}
		t.insert(string(row.Name), row.Count)
	}
}

func (t *tally) exact() bool { return t.odds == 0 }

// rows returns the keys, the most frequent first.
func (t *tally) rows() []Row {
	rows := make([]Row, 0, len(t.index))
	for key, i := range t.index {
		rows = append(rows, Row{auditlog.Text(key), t.counts[i]})
	}
	slices.SortFunc(rows, func(a, b Row) int {
		if a.Count != b.Count {
			return cmp.Compare(b.Count, a.Count)
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return rows
}
