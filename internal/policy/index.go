package policy

import (
	"hash/maphash"
	"math/bits"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// index maps names to numbers without storing the names: a slot holds a 63-bit
// hash under a seed that no client can know. At twelve bytes a slot and with no
// pointers, millions of names cost the collector nothing. Two names share a
// hash in about one lookup of 5×10¹¹ at the largest list; AllowSet checks the
// name itself, and DenySet would deny one name too many.
type index struct {
	slots  []slot
	used   int
	depths uint64 // bit n: some name has n dots, so that lookups skip the other depths
}

type slot struct{ hi, lo, value uint32 }

var seed = maphash.MakeSeed()

// At 10 slots to 7 names, a miss reads about one cache line.
const slotsPerLoad, namesPerLoad = 10, 7

func depthBit(dots int) uint64 { return 1 << min(dots, 63) }

func dotsIn(host verdict.Host) int { return strings.Count(string(host), ".") }

func hashOf(host verdict.Host) uint64 { return maphash.String(seed, string(host)) | 1 }

// reserve makes room for so many names.
func (x *index) reserve(names int) {
	old := x.slots
	x.slots = make([]slot, names*slotsPerLoad/namesPerLoad+slotsPerLoad)
	for _, s := range old {
		if s.lo != 0 {
			*x.probe(uint64(s.hi)<<32 | uint64(s.lo)) = s
		}
	}
}

// home returns where the search for hash starts.
func (x *index) home(hash uint64) uint64 {
	i, _ := bits.Mul64(hash, uint64(len(x.slots)))
	return i
}

// probe returns the slot that holds hash, or the free one where it belongs.
func (x *index) probe(hash uint64) *slot {
	for i := x.home(hash); ; {
		s := &x.slots[i]
		if s.lo == 0 || s.lo == uint32(hash) && s.hi == uint32(hash>>32) {
			return s
		}
		if i++; i == uint64(len(x.slots)) {
			i = 0
		}
	}
}

// key is all that an index keeps of a name.
type key struct{ hash, depth uint64 }

func keyOf(host verdict.Host) key { return key{hashOf(host), depthBit(dotsIn(host))} }

// place returns the number stored for a name, to read and to change. It is 0 for a new name.
func (x *index) place(k key) *uint32 {
	if x.used*slotsPerLoad >= len(x.slots)*namesPerLoad {
		x.reserve(2 * x.used)
	}
	s := x.probe(k.hash)
	if s.lo == 0 {
		s.hi, s.lo = uint32(k.hash>>32), uint32(k.hash)
		x.used++
		x.depths |= k.depth
	}
	return &s.value
}

// walk calls visit with the number of host and of each parent that has one,
// and with how many labels host has more. It stops when visit returns false.
func (x *index) walk(host verdict.Host, visit func(name verdict.Host, labels int, value uint32) bool) {
	dots := dotsIn(host)
	for labels := 0; labels <= dots; labels, host = labels+1, host.Parent() {
		if x.depths&depthBit(dots-labels) == 0 {
			continue
		}
		if value := x.probe(hashOf(host)).value; value != 0 && !visit(host, labels, value) {
			return
		}
	}
}
