package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

// The tests in this file need no root. Most of those against the real kernel are in test/fence.

func TestMain(m *testing.M) { rig.Main(m) }

// fakeKernel is a table that behaves as the oldest supported kernels do.
type fakeKernel struct {
	mu      sync.Mutex
	table   map[opening]element
	writes  int
	failure error
	entered chan struct{} // if set, a write sends on it and then receives from it
}

func (k *fakeKernel) elements() []element       { return nil }
func (k *fakeKernel) setRules(layout) error     { return nil }
func (k *fakeKernel) remove() (bool, error)     { return true, nil }
func (k *fakeKernel) tampered() <-chan struct{} { return nil }
func (k *fakeKernel) close()                    {}

func (k *fakeKernel) replace(_ layout, elements []element) error {
	k.table = map[opening]element{}
	return k.write(elements)
}

func (k *fakeKernel) write(elements []element) error {
	if k.entered != nil {
		k.entered <- struct{}{}
		<-k.entered
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure != nil {
		return k.failure
	}
	k.writes++
	for _, e := range elements {
		if _, exists := k.table[e.opening]; e.step == drop {
			delete(k.table, e.opening)
		} else if e.step == renew || !exists {
			k.table[e.opening] = e
		}
	}
	return nil
}

func (k *fakeKernel) failWith(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failure = err
}

const minTTL = 30 * time.Second

var (
	web       = verdict.Ports{{First: 80, Last: 80}, {First: 443, Last: 443}}
	everyPort = verdict.Ports{{First: 1, Last: 65535}}
)

func allowAll(b *Basis) ([]netip.Addr, verdict.Ports) { return b.Addrs, everyPort }
func denyAll(*Basis) ([]netip.Addr, verdict.Ports)    { return nil, nil }

func give(g *Gate, host verdict.Host, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error {
	return g.Grant(&Basis{Host: host, Addrs: addrs}, addrs, ports, ttl, now)
}

func addrs(first, count int) (all []netip.Addr) {
	for n := first; n < first+count; n++ {
		all = append(all, netip.AddrFrom4([4]byte{93, byte(n >> 16), byte(n >> 8), byte(n)}))
	}
	return all
}

func standing(tb testing.TB, judge Judge) (*Fence, *Gate, *fakeKernel) {
	k := &fakeKernel{}
	f := newFence(k, deaf{})
	tb.Cleanup(f.Close)
	gate := f.Gate(judge, minTTL)
	must(tb, f.Apply(Rules{}, gate))
	k.writes = 0
	return f, gate, k
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestOneGrantCoversAHeldAnswer(t *testing.T) {
	for _, held := range []time.Duration{minTTL, 5 * time.Minute, time.Hour} {
		_, gate, k := standing(t, allowAll)
		start, served := time.Now(), addrs(0, 2)
		must(t, give(gate, "a.test", served, web, held-time.Second, start))
		for age := time.Duration(0); age <= held; age += 700 * time.Millisecond {
			if !gate.Granted("a.test", served, web, max(held-age, minTTL), start.Add(age)) {
				t.Fatalf("an answer held for %v needs a new grant after %v", held, age)
			}
		}
		if gate.Granted("a.test", served, web, minTTL, start.Add(held+5*time.Second)) {
			t.Errorf("the grant for an answer held for %v is said to cover the next one", held)
		}
		if got := k.table[opening{served[0], web[1]}].timeout; got < held+Grace || got > held+Grace+minTTL+ttlRounding {
			t.Errorf("an answer held for %v is granted for %v", held, got)
		}
	}
}

func TestGrantedMeansThisHostAddressAndPort(t *testing.T) {
	_, gate, k := standing(t, allowAll)
	served, now := addrs(0, 2), time.Now()
	must(t, give(gate, "a.test", served, web, minTTL, now))

	if gate.Granted("b.test", addrs(0, 2), web, minTTL, now) || gate.Granted("a.test", addrs(1, 2), web, minTTL, now) ||
		gate.Granted("a.test", addrs(0, 2), everyPort, minTTL, now) {
		t.Error("a grant covers more than was granted")
	}
	allocations := testing.AllocsPerRun(100, func() {
		if !gate.Granted("a.test", served, web, minTTL, now) {
			t.Fatal("the grant does not count")
		}
	})
	if allocations > 0 {
		t.Errorf("Granted allocates %v times", allocations)
	}
	must(t, give(gate, "a.test", addrs(1, 1), web[:1], minTTL, now))
	if k.writes != 1 {
		t.Errorf("%d writes, though the second grant was a part of the first", k.writes)
	}
}

func TestWaitingGrantsShareAWrite(t *testing.T) {
	f, gate, k := standing(t, allowAll)
	k.entered = make(chan struct{})
	var callers sync.WaitGroup
	grant := func(n int) {
		callers.Go(func() {
			if err := give(gate, verdict.Host(fmt.Sprint("h", n)), addrs(n, 1), web, minTTL, time.Now()); err != nil {
				t.Error(err)
			}
		})
	}
	grant(0)
	<-k.entered
	if gate.Granted("h0", addrs(0, 1), web, minTTL, time.Now()) {
		t.Error("a grant counts before it is in the kernel")
	}
	for n := range 20 {
		grant(1 + n)
	}
	rig.Eventually(t, "the callers to queue", func() bool {
		f.queue.mu.Lock()
		defer f.queue.mu.Unlock()
		return f.queue.next != nil && len(f.queue.next.requests) == 20
	})
	k.entered <- struct{}{}
	<-k.entered
	k.entered <- struct{}{}
	callers.Wait()
	if k.writes != 2 || len(k.table) != 21*len(web) {
		t.Errorf("%d writes made %d elements", k.writes, len(k.table))
	}
}

func TestLateAnswersReopenNothing(t *testing.T) {
	f, old, k := standing(t, allowAll)
	must(t, give(old, "a.test", addrs(0, 1), web, minTTL, time.Now()))
	must(t, f.Apply(Rules{}, f.Gate(denyAll, minTTL)))
	if old.Granted("a.test", addrs(0, 1), web, minTTL, time.Now()) {
		t.Error("a grant that was taken back still counts")
	}
	if err := give(old, "a.test", addrs(0, 1), web, minTTL, time.Now()); !errors.Is(err, errOutdated) || len(k.table) > 0 {
		t.Errorf("the old policy's grant gave %v and left %v", err, k.table)
	}
	// The next policy answers before it is applied.
	must(t, give(f.Gate(allowAll, minTTL), "a.test", addrs(0, 1), web, minTTL, time.Now()))
}

func TestFullFenceRenewsButDoesNotGrow(t *testing.T) {
	f, gate, _ := standing(t, allowAll)
	now := time.Now()
	must(t, give(gate, "a.test", addrs(0, MaxGrants), web[:1], minTTL, now))
	if err := give(gate, "b.test", addrs(0, 1), web[:1], minTTL, now); !errors.Is(err, ErrFull) {
		t.Errorf("past the bound: %v", err)
	}
	must(t, give(gate, "a.test", addrs(0, 1), web, time.Hour, now))

	f.whileInForce(func() { f.sweep(f.now() + moment(10*time.Minute)) })
	must(t, give(gate, "b.test", addrs(0, 1), web, minTTL, now))
	if stats := f.Stats(); stats.Grants != 2 || len(f.ledger.openings) != 2 {
		t.Errorf("after the sweep: %+v and %d openings", stats, len(f.ledger.openings))
	}
	thirtyBlocks := verdict.Ports{{First: 1, Last: 65534}}
	if err := give(gate, "c.test", addrs(0, maxOpenings/29), thirtyBlocks, minTTL, now); !errors.Is(err, ErrFull) {
		t.Errorf("past the bound on openings: %v", err)
	}
}

func TestNoAnswerWhileTheKernelFails(t *testing.T) {
	f, gate, k := standing(t, allowAll)
	must(t, give(gate, "a.test", addrs(0, 1), web, minTTL, time.Now()))
	failure := errors.New("out of memory")
	k.failWith(failure)
	if err := give(gate, "b.test", addrs(1, 1), web, minTTL, time.Now()); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	if f.Stats().Standing || gate.Granted("a.test", addrs(0, 1), web, minTTL, time.Now()) {
		t.Error("the fence is said to stand")
	}

	k.failWith(nil)
	rig.Eventually(t, "the repair", func() bool { return f.Stats().Standing })
	must(t, give(gate, "b.test", addrs(1, 1), web, minTTL, time.Now()))
	if len(k.table) != 2*len(web) {
		t.Errorf("the new table holds %v", k.table)
	}
}

func BenchmarkGranted(b *testing.B) {
	_, gate, _ := standing(b, allowAll)
	served, now := addrs(0, 2), time.Now()
	must(b, give(gate, "api.example.com", served, web, minTTL, now))
	b.ReportAllocs()
	for b.Loop() {
		if !gate.Granted("api.example.com", served, web, minTTL, now) {
			b.Fatal("not granted")
		}
	}
}
