package grants

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

var (
	start     = time.Unix(1e9, 0)
	ssh       = verdict.Ports{{First: 22, Last: 22}}
	namespace netip.Addr
)

func nthAddr(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{93, byte(n >> 16), byte(n >> 8), byte(n)})
}

func nthGrant(n int, lasts time.Duration) *Grant {
	addrs := []netip.Addr{nthAddr(n)}
	return &Grant{Basis: Basis{Host: verdict.Host(fmt.Sprintf("%07d.test", n)), Addrs: addrs}, Addrs: addrs, Ports: ssh, Until: start.Add(lasts)}
}

func mustAdd(tb testing.TB, table *Table, g *Grant, now time.Time) {
	tb.Helper()
	if err := table.Add(g, now); err != nil {
		tb.Fatal(err)
	}
}

func covered(table *Table, g *Grant) bool {
	return table.Covers(g.Client, g.Basis.Host, g.Addrs, g.Ports, g.Until)
}

// The model is a list of single permissions, which is too slow to use and easy to trust.
func TestTableAgreesWithAList(t *testing.T) {
	type permission struct {
		client, addr netip.Addr
		host         verdict.Host
		port         uint16
		until        time.Time
	}
	clients, hosts := []netip.Addr{namespace, nthAddr(100)}, []verdict.Host{"a.test", "b.test", "c.test"}
	addrs := []netip.Addr{nthAddr(1), nthAddr(2), netip.MustParseAddr("2606:2800::1")}
	someAddrs := rapid.SliceOfNDistinct(rapid.SampledFrom(addrs), 1, 3, rapid.ID)
	somePorts := rapid.Custom(func(t *rapid.T) (ports verdict.Ports) {
		for _, port := range rapid.SliceOfN(rapid.Uint16Range(1, 4), 1, 3).Draw(t, "ports") {
			ports = ports.Union(verdict.Ports{{First: port, Last: port}})
		}
		return ports
	})
	rapid.Check(t, func(t *rapid.T) {
		table, now := New(MaxBytes), start
		var model []permission
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				g := &Grant{
					Client: rapid.SampledFrom(clients).Draw(t, "client"), Basis: Basis{Host: rapid.SampledFrom(hosts).Draw(t, "host")},
					Addrs: someAddrs.Draw(t, "addrs"), Ports: somePorts.Draw(t, "ports"),
					Until: now.Add(time.Duration(rapid.IntRange(1, 5).Draw(t, "minutes")) * time.Minute),
				}
				if err := table.Add(g, now); err != nil || !covered(table, g) {
					t.Fatalf("a new grant does not count: %v", err)
				}
				for _, addr := range g.Addrs {
					for port := range uint16(5) {
						if g.Ports.Contains(port) {
							model = append(model, permission{g.Client, addr, g.Basis.Host, port, g.Until})
						}
					}
				}
			},
			"wait": func(*rapid.T) { now = now.Add(time.Minute) },
			"review": func(t *rapid.T) {
				host, left, ports := rapid.SampledFrom(hosts).Draw(t, "host"), someAddrs.Draw(t, "left"), somePorts.Draw(t, "ports")
				_ = table.Review(func(g *Grant) ([]netip.Addr, verdict.Ports) {
					if g.Basis.Host == host {
						return left, ports
					}
					return g.Addrs, g.Ports
				})
				model = slices.DeleteFunc(model, func(p permission) bool {
					return p.host == host && (!slices.Contains(left, p.addr) || !ports.Contains(p.port))
				})
			},
			"": func(t *rapid.T) {
				for i := range len(clients) * len(addrs) * 5 {
					client, addr, port := clients[i%2], addrs[i/2%3], uint16(i/6)
					g, allowed := table.Lookup(client, addr, port, now)
					given := func(p permission) bool { return p.client == client && p.addr == addr && p.until.After(now) }
					wantAllowed := slices.ContainsFunc(model, func(p permission) bool { return given(p) && p.port == port })
					if allowed != wantAllowed || (g != nil) != slices.ContainsFunc(model, given) {
						t.Fatalf("%v to %v:%d gives %+v, %v", client, addr, port, g, allowed)
					}
				}
			},
		})
		if table.Len(now.Add(time.Hour)) != 0 || table.bytes != 0 || len(table.byAddr) != 0 || table.latest.Size() != 0 {
			t.Fatalf("expired grants left %d bytes and %d addresses behind", table.bytes, len(table.byAddr))
		}
	})
}

func TestCoversMeansThisClientHostAddressPortAndTime(t *testing.T) {
	table, g := New(MaxBytes), nthGrant(1, time.Hour)
	mustAdd(t, table, g, start)
	for name, change := range map[string]func(*Grant){
		"client":  func(g *Grant) { g.Client = nthAddr(9) },
		"host":    func(g *Grant) { g.Basis.Host = "other.test" },
		"address": func(g *Grant) { g.Addrs = []netip.Addr{nthAddr(9)} },
		"port":    func(g *Grant) { g.Ports = verdict.WebPorts() },
		"time":    func(g *Grant) { g.Until = g.Until.Add(time.Second) },
	} {
		other := *g
		change(&other)
		if covered(table, &other) {
			t.Errorf("a grant covers another %s", name)
		}
	}
	if allocations := testing.AllocsPerRun(100, func() { covered(table, g) }); allocations > 0 {
		t.Errorf("Covers allocates %v times", allocations)
	}
}

func TestAFullTableRenewsButDoesNotGrow(t *testing.T) {
	table := New(10 * nthGrant(0, 0).size())
	add := func(n int, optional bool, lasts time.Duration) error {
		g := nthGrant(n, lasts)
		g.Optional = optional
		return table.Add(g, start)
	}
	for n := range 20 {
		if err := add(n, true, time.Minute); errors.Is(err, ErrFull) != (n >= 5) {
			t.Fatalf("optional grant %d gave %v", n, err)
		}
	}
	for n := 5; n < 20; n++ {
		if err := add(n, false, time.Minute); errors.Is(err, ErrFull) != (n >= 10) {
			t.Fatalf("grant %d gave %v", n, err)
		}
	}
	if err := errors.Join(add(0, true, time.Hour), add(9, false, time.Hour)); err != nil || table.Len(start) != 10 {
		t.Errorf("renewing gave %v and left %d grants", err, table.Len(start))
	}
	later := start.Add(2 * time.Minute)
	mustAdd(t, table, nthGrant(30, time.Hour), later)
	if n := table.Len(later); n != 3 {
		t.Errorf("%d grants are left, want the two renewed and the new one", n)
	}
}

func TestAHostsAnswersTakeTheRoomOfOne(t *testing.T) {
	table, both := New(MaxBytes), nthGrant(1, time.Hour)
	both.Addrs = []netip.Addr{nthAddr(1), netip.MustParseAddr("2606:2800::1")}
	for _, g := range []*Grant{nthGrant(1, time.Hour), nthGrant(1, time.Minute), both} {
		mustAdd(t, table, g, start)
		if pairs := table.Len(start); pairs != len(g.Addrs) || !covered(table, g) {
			t.Errorf("after %+v there are %d pairs", g, pairs)
		}
	}
}

func TestTheBoundIsRealMemory(t *testing.T) {
	const bound = 8 << 20
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	for name, shape := range map[string]func(int, *Grant){
		"small": func(int, *Grant) {},
		"long CNAME chains": func(n int, g *Grant) {
			for i := range 32 {
				g.Basis.Aliases = append(g.Basis.Aliases, fmt.Sprint(strings.Repeat("a", 230), n, i))
			}
		},
		"many addresses": func(n int, g *Grant) {
			for i := range 500 {
				g.Addrs = append(g.Addrs, nthAddr(n*500+i))
			}
			g.Basis.Addrs = slices.Clone(g.Addrs)
		},
	} {
		before, table := heap(), New(bound)
		for n, full := 0, false; !full; n++ {
			g := nthGrant(n, time.Hour)
			shape(n, g)
			full = table.Add(g, start) != nil
		}
		if used := heap() - before; used > bound*11/10 {
			t.Errorf("%s: a table of %d bytes takes %d", name, bound, used)
		}
		runtime.KeepAlive(table)
	}
}

type fakeMirror struct {
	inactive bool
	sync     func([]netip.Addr) error
}

func (m *fakeMirror) Active() bool                  { return !m.inactive }
func (m *fakeMirror) Sync(addrs []netip.Addr) error { return m.sync(addrs) }

func TestAGrantCountsOnlyWhileTheMirrorHasIt(t *testing.T) {
	table, g, failure := New(MaxBytes), nthGrant(1, time.Hour), errors.New("out of memory")
	mirror := &fakeMirror{sync: func([]netip.Addr) error { return failure }}
	table.SetMirror(mirror)
	if err := table.Add(g, start); !errors.Is(err, failure) || covered(table, g) {
		t.Errorf("a failed write gave %v", err)
	}
	mirror.sync = func(addrs []netip.Addr) error {
		if covered(table, g) || len(table.At(namespace, addrs[0], start)) == 0 {
			t.Error("while it is being written, a grant must be visible to the mirror alone")
		}
		return nil
	}
	mustAdd(t, table, nthGrant(1, time.Hour), start)
	mirror.inactive = true
	if err := table.Add(nthGrant(2, time.Hour), start); !errors.Is(err, ErrInactive) || covered(table, g) {
		t.Errorf("an inactive mirror gave %v", err)
	}
}

// A review that held a lock while it judged or wrote would never return here.
func TestAReviewHoldsUpNoOtherHost(t *testing.T) {
	table, kept, revoked := New(MaxBytes), nthGrant(1, time.Hour), nthGrant(2, time.Hour)
	mustAdd(t, table, kept, start)
	mustAdd(t, table, revoked, start)
	var synced []netip.Addr
	table.SetMirror(&fakeMirror{sync: func(addrs []netip.Addr) error {
		synced = addrs
		if table.Len(start) == 0 || !covered(table, kept) {
			t.Error("the review dropped a grant that it keeps")
		}
		return nil
	}})
	err := table.Review(func(g *Grant) ([]netip.Addr, verdict.Ports) {
		if g != revoked {
			return g.Addrs, g.Ports
		}
		mustAdd(t, table, nthGrant(3, time.Hour), start)
		return nil, nil
	})
	if err != nil || covered(table, revoked) || !slices.Equal(synced, revoked.Addrs) {
		t.Errorf("the review gave %v and wrote %v", err, synced)
	}
}

func BenchmarkCovers(b *testing.B) {
	table, g := New(MaxBytes), nthGrant(1, time.Hour)
	mustAdd(b, table, g, start)
	for b.Loop() {
		if !covered(table, g) {
			b.Fatal("not covered")
		}
	}
}
