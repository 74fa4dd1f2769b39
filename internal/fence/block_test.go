package fence

import (
	"math/bits"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func TestBlocksAreAlignedAndAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Uint16Min(1).Draw(t, "first")
		ports := verdict.Ports{{First: first, Last: rapid.Uint16Min(first).Draw(t, "last")}}
		all := slices.Collect(blocks(ports))
		var sum verdict.Ports
		for _, block := range all {
			if size := uint(block.Last-block.First) + 1; bits.OnesCount(size) != 1 || uint(block.First)%size != 0 {
				t.Fatalf("%v is not a block", block)
			}
			sum = sum.Union(verdict.Ports{{First: max(block.First, 1), Last: block.Last}})
		}
		if !slices.Equal(sum, ports) || len(all) > 2*(portBits-1) {
			t.Fatalf("%v was cut into %v", ports, all)
		}
	})
	if all := slices.Collect(blocks(everyPort)); len(all) != 1 {
		t.Errorf("* was cut into %v", all)
	}
}
