package fence

import (
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The tests in this file use package fence itself, where they choose the time of a grant.

type strictObserver struct{ tb testing.TB }

func (strictObserver) Blocked(fence.Attempt) {}
func (strictObserver) BlockedUnseen(uint64)  {}
func (strictObserver) Wrote()                {}
func (o strictObserver) Repaired(cause, err error) {
	o.tb.Errorf("the table had to be built again: %v, %v", cause, err)
}

var (
	everyPort = verdict.Ports{{First: 1, Last: 65535}}
	https     = verdict.Ports{{First: 443, Last: 443}}
)

func allowAll(b *fence.Basis) ([]netip.Addr, verdict.Ports) { return b.Addrs, everyPort }

func give(gate *fence.Gate, host verdict.Host, addr netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error {
	addrs := []netip.Addr{addr}
	return gate.Grant(&fence.Basis{Host: host, Addrs: addrs}, addrs, ports, ttl, now)
}

func raise(tb testing.TB, judge fence.Judge) (*fence.Fence, *fence.Gate) {
	tb.Helper()
	f, err := fence.Open(strictObserver{tb})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(f.Close)
	gate := f.Gate(judge, 0)
	if err := f.Apply(fence.Rules{}, gate); err != nil {
		tb.Fatal(err)
	}
	return f, gate
}

// grantFor makes a grant as if so long ago that about left of it remains.
func grantFor(tb testing.TB, gate *fence.Gate, host verdict.Host, addr string, left time.Duration) {
	tb.Helper()
	if err := give(gate, host, netip.MustParseAddr(addr), https, left, time.Now().Add(-fence.Grace)); err != nil {
		tb.Fatal(err)
	}
}

// nthAddr returns the nth of 16 million public addresses.
func nthAddr(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{93, byte(n >> 16), byte(n >> 8), byte(n)})
}

func TestGrantsEndButConnectionsGoOn(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	wantOpen(t, "tcp 93.0.0.1:443", "tcp 93.0.0.2:443", "tcp 93.0.0.3:443")
	_, gate := raise(t, allowAll)

	grantFor(t, gate, "renewed.test", "93.0.0.2", time.Second)
	grantFor(t, gate, "renewed.test", "93.0.0.2", time.Hour)
	grantFor(t, gate, "long.test", "93.0.0.3", time.Hour)
	grantFor(t, gate, "short.test", "93.0.0.3", time.Second)
	grantFor(t, gate, "ending.test", "93.0.0.1", 3*time.Second)
	stream, datagrams := mustDial(t, "tcp", "93.0.0.1:443"), mustDial(t, "udp", "93.0.0.1:443")
	use := func() {
		if errTCP, errUDP := roundTrip(stream), roundTrip(datagrams); errTCP != nil || errUDP != nil {
			t.Fatalf("over TCP: %v; over UDP: %v", errTCP, errUDP)
		}
	}
	use()

	awaitClosed(t, "93.0.0.1:443")
	use()
	wantOpen(t, "tcp 93.0.0.2:443", "tcp 93.0.0.3:443")
	grantFor(t, gate, "ending.test", "93.0.0.1", time.Hour)
	wantOpen(t, "tcp 93.0.0.1:443")
	if set := nft(t, "list set inet dnsguard grants4"); strings.Count(set, "expires 1h")+strings.Count(set, "expires 59m") != 3 || !strings.Contains(set, `"long.test"`) {
		t.Errorf("want three grants of an hour:\n%s", set)
	}
}

// Hosts with random ports share one address, and lose their grants one by one.
// The kernel must pass a port just while some host's grant has it.
func TestOverlappingPortRanges(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	policy := map[verdict.Host]verdict.Ports{}
	f, gate := raise(t, func(b *fence.Basis) ([]netip.Addr, verdict.Ports) { return b.Addrs, policy[b.Host] })

	port := rapid.Uint16Min(1)
	ports := rapid.OneOf(rapid.Just(everyPort), rapid.Custom(func(t *rapid.T) verdict.Ports {
		a, b, c := port.Draw(t, "a"), port.Draw(t, "b"), port.Draw(t, "c")
		return verdict.Ports{{First: min(a, b), Last: max(a, b)}}.Union(verdict.Ports{{First: c, Last: c}})
	}))
	for seed := range 40 {
		addr := netip.MustParseAddr([]string{"93.0.0.1", "2606:2800::1", "::ffff:93.0.0.1"}[seed%3])
		var hosts []verdict.Host
		var edges []uint16
		for i, p := range rapid.SliceOfN(ports, 3, 3).Example(seed) {
			host := verdict.Host(fmt.Sprintf("h%d.test", i))
			hosts, policy[host] = append(hosts, host), p
			if err := give(gate, host, addr, p, time.Duration(seed*i%5)*time.Minute, time.Now()); err != nil {
				t.Fatal(err)
			}
			for _, r := range p {
				edges = append(edges, r.First-1, r.First, r.First/2+r.Last/2, r.Last, r.Last+1)
			}
		}
		for _, host := range hosts {
			checkPorts(t, addr, edges, policy)
			delete(policy, host)
			if err := f.Review(); err != nil {
				t.Fatal(err)
			}
		}
		checkPorts(t, addr, edges, policy)
	}
}

func checkPorts(t *testing.T, addr netip.Addr, ports []uint16, policy map[verdict.Host]verdict.Ports) {
	t.Helper()
	var open verdict.Ports
	for _, p := range policy {
		open = open.Union(p)
	}
	for _, port := range ports {
		if port == 0 || port == 53 || port == 443 || port == 5353 { // a port that answers would keep the flow open
			continue
		}
		conn := mustDial(t, "udp", netip.AddrPortFrom(addr, port).String())
		_, err := conn.Write([]byte{0})
		_ = conn.Close()
		if (err == nil) != open.Contains(port) {
			t.Fatalf("with %v at %s, port %d gave %v", policy, addr, port, err)
		}
	}
}

func TestManyGrantsSurviveARestart(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	f, gate := raise(t, allowAll)
	const callers, each = 50, 200
	longest := strings.Repeat("a.", 86) + "bb" // with its number, the longest host that is kept
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for n := caller * each; n < (caller+1)*each; n++ {
				host := verdict.Host(fmt.Sprintf("%s.%05d", longest, n))
				if err := give(gate, host, nthAddr(n), https, time.Minute, time.Now()); err != nil {
					t.Error(err)
				} else if n%50 == 0 {
					wantOpen(t, "tcp "+nthAddr(n).String()+":443")
				}
			}
		})
	}
	group.Wait()
	f.Close()

	f, _ = raise(t, func(b *fence.Basis) ([]netip.Addr, verdict.Ports) {
		if !strings.HasPrefix(string(b.Host), longest) || strings.HasSuffix(string(b.Host), "7") {
			return nil, nil
		}
		return b.Addrs, https
	})
	if got, want := f.Stats().Grants, callers*each*9/10; got != want {
		t.Errorf("%d grants were kept, want %d", got, want)
	}
	for n := 0; n < callers*each; n += 97 {
		if target := "tcp " + nthAddr(n).String() + ":443"; n%10 == 7 {
			wantClosed(t, target)
		} else {
			wantOpen(t, target)
		}
	}
}

func TestHostsOfEveryLength(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	_, gate := raise(t, allowAll)
	for n := 1; n <= verdict.MaxHostLen; n++ {
		addr := fmt.Sprintf("2606:2800::%x", n)
		grantFor(t, gate, verdict.Host(strings.Repeat("a.", n)[:n-1]+"z"), addr, time.Hour)
		wantOpen(t, "tcp ["+addr+"]:443")
	}
}

// lateObserver counts blocked connections, but falls behind at the first.
type lateObserver struct {
	strictObserver
	proceed chan struct{}
	blocked atomic.Int64
}

func (o *lateObserver) Blocked(fence.Attempt) {
	<-o.proceed
	o.blocked.Add(1)
}

func TestClosingReportsTheConnectionsThatAreStillQueued(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	observer := &lateObserver{strictObserver: strictObserver{t}, proceed: make(chan struct{})}
	f, err := fence.Open(observer)
	if err != nil {
		t.Fatal(err)
	}
	if err := f.Apply(fence.Rules{}, f.Gate(allowAll, 0)); err != nil {
		t.Fatal(err)
	}
	const attempts = 20
	for port := range attempts {
		wantClosed(t, fmt.Sprint("udp 10.0.0.6:", 1000+port))
	}
	time.AfterFunc(200*time.Millisecond, func() { close(observer.proceed) })
	if f.Close(); observer.blocked.Load() != attempts {
		t.Errorf("%d of %d connections were reported", observer.blocked.Load(), attempts)
	}
}
