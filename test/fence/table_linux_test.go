package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/grants"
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
	byAddress = verdict.Ports{{First: 4443, Last: 4443}}
)

func allowAll(g *grants.Grant) ([]netip.Addr, verdict.Ports) { return g.Addrs, everyPort }

func give(table *grants.Table, host verdict.Host, addr netip.Addr, ports verdict.Ports, lasts time.Duration) error {
	addrs, now := []netip.Addr{addr}, time.Now()
	return table.Add(&grants.Grant{Basis: grants.Basis{Host: host, Addrs: addrs}, Addrs: addrs, Ports: ports, Until: now.Add(lasts)}, now)
}

// raise makes a fence, with those grants of an earlier one that judge keeps.
func raise(tb testing.TB, observer fence.Observer, judge grants.Judge) (*fence.Fence, *grants.Table) {
	tb.Helper()
	table := grants.New(grants.MaxBytes)
	f, err := fence.Open(table, observer)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(f.Close)
	if err := errors.Join(table.Review(judge), f.Apply(fence.Rules{})); err != nil {
		tb.Fatal(err)
	}
	return f, table
}

func grantFor(tb testing.TB, table *grants.Table, host verdict.Host, addr string, lasts time.Duration) {
	tb.Helper()
	if err := give(table, host, netip.MustParseAddr(addr), byAddress, lasts); err != nil {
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
	wantOpen(t, "tcp 93.0.0.1:4443", "tcp 93.0.0.2:4443", "tcp 93.0.0.3:4443")
	_, table := raise(t, strictObserver{t}, allowAll)

	grantFor(t, table, "renewed.test", "93.0.0.2", time.Second)
	grantFor(t, table, "renewed.test", "93.0.0.2", time.Hour)
	grantFor(t, table, "long.test", "93.0.0.3", time.Hour)
	grantFor(t, table, "short.test", "93.0.0.3", time.Second)
	grantFor(t, table, "ending.test", "93.0.0.1", 3*time.Second)
	stream, datagrams := mustDial(t, "tcp", "93.0.0.1:4443"), mustDial(t, "udp", "93.0.0.1:4443")
	use := func() {
		if errTCP, errUDP := roundTrip(stream), roundTrip(datagrams); errTCP != nil || errUDP != nil {
			t.Fatalf("over TCP: %v; over UDP: %v", errTCP, errUDP)
		}
	}
	use()

	awaitClosed(t, "93.0.0.1:4443")
	use()
	wantOpen(t, "tcp 93.0.0.2:4443", "tcp 93.0.0.3:4443")
	grantFor(t, table, "ending.test", "93.0.0.1", time.Hour)
	wantOpen(t, "tcp 93.0.0.1:4443")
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
	judge := func(g *grants.Grant) ([]netip.Addr, verdict.Ports) { return g.Addrs, policy[g.Basis.Host] }
	_, table := raise(t, strictObserver{t}, judge)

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
			if err := give(table, host, addr, p, time.Duration(1+seed*i%5)*time.Minute); err != nil {
				t.Fatal(err)
			}
			for _, r := range p {
				edges = append(edges, r.First-1, r.First, r.First/2+r.Last/2, r.Last, r.Last+1)
			}
		}
		for _, host := range hosts {
			checkPorts(t, addr, edges, policy)
			delete(policy, host)
			if err := table.Review(judge); err != nil {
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
		if port == 0 || port == 53 || port == 443 || port == 4443 || port == 5353 { // a port that answers would keep the flow open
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
	f, table := raise(t, strictObserver{t}, allowAll)
	const callers, each = 50, 200
	longest := strings.Repeat("a.", 86) + "bb" // with its number, the longest host that is kept
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for n := caller * each; n < (caller+1)*each; n++ {
				host := verdict.Host(fmt.Sprintf("%s.%05d", longest, n))
				if err := give(table, host, nthAddr(n), byAddress, time.Hour); err != nil {
					t.Error(err)
				} else if n%50 == 0 {
					wantOpen(t, "tcp "+nthAddr(n).String()+":4443")
				}
			}
		})
	}
	group.Wait()
	f.Close()

	_, table = raise(t, strictObserver{t}, func(g *grants.Grant) ([]netip.Addr, verdict.Ports) {
		b := g.Basis
		if !strings.HasPrefix(string(b.Host), longest) || strings.HasSuffix(string(b.Host), "7") {
			return nil, nil
		}
		return b.Addrs, byAddress
	})
	if got, want := table.Len(time.Now()), callers*each*9/10; got != want {
		t.Errorf("%d grants were kept, want %d", got, want)
	}
	for n := 0; n < callers*each; n += 97 {
		if target := "tcp " + nthAddr(n).String() + ":4443"; n%10 == 7 {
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
	_, table := raise(t, strictObserver{t}, allowAll)
	for n := 1; n <= verdict.MaxHostLen; n++ {
		addr := fmt.Sprintf("2606:2800::%x", n)
		grantFor(t, table, verdict.Host(strings.Repeat("a.", n)[:n-1]+"z"), addr, time.Hour)
		wantOpen(t, "tcp ["+addr+"]:4443")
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
	f, _ := raise(t, observer, allowAll)
	const attempts = 20
	for port := range attempts {
		wantClosed(t, fmt.Sprint("udp 10.0.0.6:", 1000+port))
	}
	time.AfterFunc(200*time.Millisecond, func() { close(observer.proceed) })
	if f.Close(); observer.blocked.Load() != attempts {
		t.Errorf("%d of %d connections were reported", observer.blocked.Load(), attempts)
	}
}
