package quota

import (
	"net/netip"
	"testing"

	"pgregory.net/rapid"
)

func client(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}) }

func TestEachClientGetsHalfOfWhatTheOthersLeave(t *testing.T) {
	q := New(16)
	for i, want := range []int{8, 4, 2, 1, 1, 0} {
		got := 0
		for q.Take(client(i)) {
			got++
		}
		if got != want {
			t.Errorf("client %d got %d slots, want %d", i, got, want)
		}
	}
	q.Return(client(0))
	if q.Take(client(0)) || !q.Take(client(5)) {
		t.Error("the free slot did not go to the client that had none")
	}
}

func TestSlotsAreNeitherLostNorMade(t *testing.T) {
	const slots = 100
	rapid.Check(t, func(t *rapid.T) {
		q, held, total := New(slots), map[netip.Addr]int{}, 0
		for range 200 {
			c, n := client(rapid.IntRange(0, 3).Draw(t, "client")), rapid.IntRange(1, 40).Draw(t, "n")
			switch {
			case rapid.Bool().Draw(t, "return"):
				n = min(n, held[c])
				q.ReturnN(c, n)
				held[c], total = held[c]-n, total-n
			case q.TakeN(c, n):
				held[c], total = held[c]+n, total+n
			case held[c] == 0 && n <= slots-total:
				t.Fatalf("a client with nothing was refused %d of %d free slots", n, slots-total)
			}
			if free, _ := q.Peek(c); free != slots-total || free < 0 {
				t.Fatalf("%d slots are free, with %d taken", free, total)
			}
		}
		for c, n := range held {
			q.ReturnN(c, n)
		}
		if len(q.taken) != 0 {
			t.Fatalf("clients with no slot are remembered: %v", q.taken)
		}
	})
}
