// The race detector makes a sync.Pool drop items at random, which then count as allocations.

//go:build !race

package guard

import (
	"bytes"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/fastpath"
)

func TestCachedAndDeniedAnswersAllocateNothing(t *testing.T) {
	b := must(newBench(fastBlock, byName))
	p := fastpath.Packet{Client: testClient}
	room := make([]byte, 0, 1232)
	for _, p.Query = range seedQueries() {
		// The audit line of a search suffix is kept back for a while, and a bare address is made into text.
		if bytes.Contains(p.Query, []byte("\x05local\x00")) || bytes.Contains(p.Query, []byte("\x018\x00")) {
			continue
		}
		if b.fast(p.Query) == nil {
			t.Fatalf("%q is passed on", p.Query)
		}
		p.Time = time.Now()
		if n := testing.AllocsPerRun(200, func() {
			p.Reply = room
			if b.inForce.Load().AnswerPacket(&p) != fastpath.Send {
				t.Fatal("not answered at once")
			}
		}); n != 0 {
			t.Errorf("%q: %v allocations", p.Query, n)
		}
	}
}
