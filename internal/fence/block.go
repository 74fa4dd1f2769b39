package fence

import (
	"iter"
	"math"
	"math/bits"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// portBits is the width of a port, so blocks come in portBits+1 sizes.
const portBits = 16

// blocks cuts ports into ranges whose size is a power of two and which start at
// a multiple of it, as CIDR cuts addresses. A port lies in one block of each
// size, so the kernel can find its block in a hash set. A set of intervals would
// not do: its elements may not overlap, and each write copies all of it.
func blocks(ports verdict.Ports) iter.Seq[verdict.PortRange] {
	return func(yield func(verdict.PortRange) bool) {
		for _, r := range ports {
			first, end := uint32(r.First), uint32(r.Last)+1
			if r.First == 1 && r.Last == math.MaxUint16 {
				first = 0 // nothing listens on port 0, and with it "*" is one block
			}
			for first < end {
				size := uint32(1) << min(bits.TrailingZeros32(first), bits.Len32(end-first)-1)
				if !yield(verdict.PortRange{First: uint16(first), Last: uint16(first + size - 1)}) {
					return
				}
				first += size
			}
		}
	}
}
