package report

// A part grows fourfold, three times. Then all together hold 5.5 million hosts in 50 MB.
const (
	firstSlots = 24
	maxPerPart = firstSlots * 4 * 4 * 4 * 7 / 8
)

// firstSeen maps the hash of a host to the earliest second given for it, in eight
// bytes a host. It goes by 44 bits of the hash, so among five million hosts
// one lookup in three million finds another's. It grows in small parts, so that
// no old copy of the whole is ever waiting for the garbage collector.
type firstSeen struct {
	parts [1 << 12]part
	full  bool
}

type part struct {
	slots []sighting // open addressing
	used  int
}

type sighting struct{ tag, second uint32 } // a tag of 0 marks a free slot

func (f *firstSeen) locate(hash uint64) (*part, uint32) {
	return &f.parts[hash>>52], max(1, uint32(hash))
}

func (p *part) home(tag uint32) int { return int(uint64(tag) * uint64(len(p.slots)) >> 32) }

// slot returns the slot that has tag, or the free one where it belongs.
func (p *part) slot(tag uint32) *sighting {
	for i := p.home(tag); ; i++ {
		if i == len(p.slots) {
			i = 0
		}
		if s := &p.slots[i]; s.tag == tag || s.tag == 0 {
			return s
		}
	}
}

func (f *firstSeen) add(hash uint64, second uint32) {
	p, tag := f.locate(hash)
	if p.used >= len(p.slots)*7/8 && p.used < maxPerPart {
		old := p.slots
		p.slots = make([]sighting, max(firstSlots, 4*len(old)))
		for _, s := range old {
			if s.tag != 0 {
				*p.slot(s.tag) = s
			}
		}
	}
	switch s := p.slot(tag); {
	case s.tag != 0:
		s.second = min(s.second, second)
	case p.used == maxPerPart:
		f.full = true
	default:
		*s = sighting{tag, second}
		p.used++
	}
}

func (f *firstSeen) get(hash uint64) (second uint32, ok bool) {
	p, tag := f.locate(hash)
	if p.used == 0 {
		return 0, false
	}
	s := p.slot(tag)
	return s.second, s.tag != 0
}

// bloomFilter is a Bloom filter of 16 MB that touches one word for each hash. It takes
// under one new hash in fifty for an old one, and starts afresh before it would take more.
type bloomFilter struct {
	words [1 << 21]uint64
	added int
}

func (n *bloomFilter) isNew(hash uint64) bool {
	word := &n.words[hash>>43]
	bits := uint64(1)<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63) | 1<<(hash>>18&63)
	if *word&bits == bits {
		return false
	}
	*word |= bits
	n.added++
	if n.added == 6*len(n.words) {
		clear(n.words[:])
		n.added = 0
	}
	return true
}
