package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

// The tests in this file need no root. Most of those against the real kernel are in test/fence.

func TestMain(m *testing.M) { rig.Main(m) }

type opening struct {
	addr  netip.Addr
	ports verdict.PortRange
}

// fakeKernel is a table that behaves as the oldest supported kernels do.
type fakeKernel struct {
	mu      sync.Mutex
	table   map[opening]element
	writes  int
	failure error
	entered chan struct{} // if set, a write sends on it and then receives from it
}

func (k *fakeKernel) exemptSelf() (Exempt, error) { return Exempt{}, nil }
func (k *fakeKernel) elements() []element         { return nil }
func (k *fakeKernel) setRules(layout) error       { return nil }
func (k *fakeKernel) remove() (bool, error)       { return true, nil }
func (k *fakeKernel) tampered() <-chan struct{}   { return nil }
func (k *fakeKernel) close()                      {}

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
		if _, exists := k.table[opening{e.addr, e.ports}]; e.step >= dropExpiring {
			delete(k.table, opening{e.addr, e.ports})
		} else if e.step == renew || !exists {
			k.table[opening{e.addr, e.ports}] = e
		}
	}
	return nil
}

func (k *fakeKernel) failWith(err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.failure = err
}

var (
	ssh       = verdict.Ports{{First: 22, Last: 22}}
	everyPort = verdict.Ports{{First: 1, Last: 65535}}
	public    = []Span{{nthAddr(0), nthAddr(999), verdict.WebPorts()}}
)

func nthAddr(n int) netip.Addr { return netip.AddrFrom4([4]byte{93, 0, byte(n >> 8), byte(n)}) }

func give(table *grants.Table, n int, ports verdict.Ports, until time.Time) error {
	addrs := []netip.Addr{nthAddr(n)}
	return table.Add(&grants.Grant{Basis: grants.Basis{Host: verdict.Host(fmt.Sprint("h", n)), Addrs: addrs}, Addrs: addrs, Ports: ports, Until: until}, time.Now())
}

func inAnHour() time.Time { return time.Now().Add(time.Hour) }

func active(tb testing.TB) (*Fence, *grants.Table, *fakeKernel) {
	k, table := &fakeKernel{}, grants.New(grants.MaxBytes)
	f := newFence(k, Exempt{}, table, nopObserver{})
	tb.Cleanup(f.Close)
	must(tb, f.Apply(Rules{Proxied: public}))
	k.writes = 0
	return f, table, k
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func TestOnlyWhatTheKernelNeedsIsWritten(t *testing.T) {
	f, table, k := active(t)
	until := inAnHour()
	must(t, give(table, 1, verdict.WebPorts(), until))
	if k.writes != 0 {
		t.Errorf("ports of the proxy's were written: %v", k.table)
	}
	must(t, give(table, 1, verdict.WebPorts().Union(ssh), until))
	must(t, give(table, 1, ssh, until.Add(-time.Minute)))
	must(t, give(table, 1000, verdict.WebPorts(), until))
	if k.writes != 2 || len(k.table) != 3 {
		t.Errorf("%d writes made %v", k.writes, k.table)
	}
	must(t, f.Apply(Rules{}))
	if len(k.table) != 5 {
		t.Errorf("with nothing proxied, the table holds %v", k.table)
	}
}

func TestAnElementLastsAsItsLongestGrant(t *testing.T) {
	_, table, k := active(t)
	timeout := func() time.Duration { return k.table[opening{nthAddr(1), ssh[0]}].timeout.Round(time.Hour) }
	must(t, give(table, 1, ssh, inAnHour()))
	long := &grants.Grant{Basis: grants.Basis{Host: "long"}, Addrs: []netip.Addr{nthAddr(1)}, Ports: ssh, Until: time.Now().Add(5 * time.Hour)}
	must(t, table.Add(long, time.Now()))
	if timeout() != 5*time.Hour {
		t.Errorf("after a longer grant: %v", timeout())
	}
	must(t, table.Review(func(g *grants.Grant) ([]netip.Addr, verdict.Ports) {
		if g == long {
			return nil, nil
		}
		return g.Addrs, g.Ports
	}))
	if timeout() != time.Hour {
		t.Errorf("after that was taken back: %v", timeout())
	}
}

func TestWaitingGrantsShareAWrite(t *testing.T) {
	f, table, k := active(t)
	k.entered = make(chan struct{})
	var callers sync.WaitGroup
	grant := func(n int) {
		callers.Go(func() {
			if err := give(table, n, ssh, inAnHour()); err != nil {
				t.Error(err)
			}
		})
	}
	grant(0)
	<-k.entered
	for n := range 20 {
		grant(1 + n)
	}
	rig.Eventually(t, "the callers to queue", func() bool {
		f.queue.mu.Lock()
		defer f.queue.mu.Unlock()
		return f.queue.next != nil && len(f.queue.next.addrs) == 20
	})
	k.entered <- struct{}{}
	<-k.entered
	k.entered <- struct{}{}
	callers.Wait()
	if k.writes != 2 || len(k.table) != 21 {
		t.Errorf("%d writes made %d elements", k.writes, len(k.table))
	}
}

func TestNoGrantWhileTheKernelFails(t *testing.T) {
	f, table, k := active(t)
	must(t, give(table, 0, ssh, inAnHour()))
	failure := errors.New("out of memory")
	k.failWith(failure)
	if err := give(table, 1, ssh, inAnHour()); !errors.Is(err, failure) || f.Active() {
		t.Errorf("got %v", err)
	}

	k.failWith(nil)
	rig.Eventually(t, "the repair", f.Active)
	must(t, give(table, 1, ssh, inAnHour()))
	if len(k.table) != 2 {
		t.Errorf("the new table holds %v", k.table)
	}
}
