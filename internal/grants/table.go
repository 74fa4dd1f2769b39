package grants

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// MaxBytes is the usual bound of a table: about 125,000 hosts of one address. A full table and
// a full cache, with as much again for the garbage collector, fit in a sidecar's 512 MiB.
const MaxBytes = 80 << 20

// sweepEvery is how often expired grants are removed. A sweep reads the whole table.
const sweepEvery = 15 * time.Second

// Why Add may refuse a grant.
var (
	ErrFull     = errors.New("the table of grants is full")
	ErrInactive = errors.New("the fence is not active")
)

// Mirror keeps a copy of the grants of the zero client.
type Mirror interface {
	// Active reports whether the copy is in force. It must not block.
	Active() bool
	// Sync returns once the copy agrees with the table at these addresses.
	Sync(addrs []netip.Addr) error
}

type hostKey struct {
	client netip.Addr
	host   verdict.Host
}

type addrKey struct{ client, addr netip.Addr }

// Table holds grants. It is safe for concurrent use, and runs no goroutine.
type Table struct {
	maxBytes int
	mirror   atomic.Pointer[Mirror]
	// latest is each host's last grant, from when the mirror has it. It is written under mu.
	latest *xsync.MapOf[hostKey, *Grant]

	mu  sync.RWMutex
	all map[*Grant]struct{}
	// byAddr has the longest grant for each set of ports, so an address that many hosts share is still quick to look up.
	byAddr    map[addrKey][]*Grant
	bytes     int
	pairs     int
	nextSweep time.Time
}

// New returns an empty table that holds up to maxBytes.
func New(maxBytes int) *Table {
	return &Table{
		maxBytes: maxBytes,
		latest:   xsync.NewMapOf[hostKey, *Grant](),
		all:      map[*Grant]struct{}{},
		byAddr:   map[addrKey][]*Grant{},
	}
}

// SetMirror makes Add and Review wait for m, or for nothing if m is nil.
func (t *Table) SetMirror(m Mirror) {
	if m == nil {
		t.mirror.Store(nil)
		return
	}
	t.mirror.Store(&m)
}

// Covers reports whether the client's last grant for host gives exactly these addresses,
// on these ports, until then. It does not block, allocate or keep its arguments.
func (t *Table) Covers(client netip.Addr, host verdict.Host, addrs []netip.Addr, ports verdict.Ports, until time.Time) bool {
	g, ok := t.latest.Load(hostKey{client, host})
	return ok && g.covers(addrs, ports, until) && t.mirrored()
}

func (t *Table) mirrored() bool {
	m := t.mirror.Load()
	return m == nil || (*m).Active()
}

// Add records g and returns once the mirror has it. A full table still renews the grants that it has.
func (t *Table) Add(g *Grant, now time.Time) error {
	if !t.mirrored() {
		return ErrInactive // before g takes room, since clients retry
	}
	key := hostKey{g.Client, g.Basis.Host}
	if err := t.insert(key, g, now); err != nil {
		return err
	}
	if err := t.sync(g.Addrs); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.all[g]; !ok {
		return nil // a review took it back meanwhile
	}
	old, ok := t.latest.Load(key)
	switch {
	case ok && g.includes(old):
		t.remove(old)
	case ok && old.covers(g.Addrs, g.Ports, g.Until):
		t.remove(g) // the queries for A and AAAA have overtaken each other
		return nil
	}
	t.latest.Store(key, g)
	return nil
}

func (t *Table) insert(key hostKey, g *Grant, now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep(now)
	room := t.maxBytes
	if g.Optional {
		room /= 2
	}
	growth := g.size()
	if old, ok := t.latest.Load(key); ok && g.includes(old) {
		growth -= old.size()
	}
	if growth > 0 && t.bytes+growth > room {
		return ErrFull
	}
	t.enter(g)
	return nil
}

func (t *Table) enter(g *Grant) {
	t.all[g] = struct{}{}
	t.bytes += g.size()
	t.pairs += len(g.Addrs)
	t.index(g)
}

func (t *Table) index(g *Grant) {
	outlasts := func(old *Grant) bool { return old.Until.After(g.Until) && old.Ports.Covers(g.Ports) }
	outlasted := func(old *Grant) bool { return !old.Until.After(g.Until) && g.Ports.Covers(old.Ports) }
	for _, addr := range g.Addrs {
		key := addrKey{g.Client, addr.Unmap()} // a mapped address is dialled over IPv4
		if longest := t.byAddr[key]; !slices.ContainsFunc(longest, outlasts) {
			t.byAddr[key] = append(slices.DeleteFunc(longest, outlasted), g)
		}
	}
}

// remove leaves byAddr to the caller.
func (t *Table) remove(g *Grant) {
	if _, ok := t.all[g]; !ok {
		return
	}
	delete(t.all, g)
	t.bytes -= g.size()
	t.pairs -= len(g.Addrs)
	key := hostKey{g.Client, g.Basis.Host}
	if latest, _ := t.latest.Load(key); latest == g {
		t.latest.Delete(key)
	}
}

func (t *Table) sync(addrs []netip.Addr) error {
	if m := t.mirror.Load(); m != nil {
		return (*m).Sync(addrs)
	}
	return nil
}

func (t *Table) sweep(now time.Time) {
	if now.Before(t.nextSweep) {
		return
	}
	t.nextSweep = now.Add(sweepEvery)
	expired := func(g *Grant) bool { return !g.Until.After(now) }
	for g := range t.all {
		if !expired(g) {
			continue
		}
		t.remove(g)
		for _, addr := range g.Addrs {
			key := addrKey{g.Client, addr.Unmap()}
			if left := slices.DeleteFunc(t.byAddr[key], expired); len(left) > 0 {
				t.byAddr[key] = left
			} else {
				delete(t.byAddr, key)
			}
		}
	}
}

// Review cuts every grant down to what judge gives, and returns once the mirror has followed.
// Call it after a new policy is in force. It holds no lock while judge runs.
func (t *Table) Review(judge Judge) error {
	t.mu.RLock()
	all := slices.AppendSeq(make([]*Grant, 0, len(t.all)), maps.Keys(t.all))
	t.mu.RUnlock()
	var narrowed []narrowing
	for _, g := range all {
		if left := g.narrow(judge); left != g {
			narrowed = append(narrowed, narrowing{g, left})
		}
	}
	if len(narrowed) == 0 {
		return nil
	}
	return t.sync(t.replace(narrowed))
}

// narrowing is a grant and what a review leaves of it, which may be nil.
type narrowing struct{ old, left *Grant }

// replace swaps grants for what is left of them, and returns the addresses that this touches.
func (t *Table) replace(narrowed []narrowing) (addrs []netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range narrowed {
		t.remove(n.old)
		if n.left != nil {
			t.enter(n.left)
		}
		addrs = append(addrs, n.old.Addrs...)
	}
	// A grant that is gone may have hidden shorter ones.
	clear(t.byAddr)
	for g := range t.all {
		t.index(g)
	}
	return addrs
}

// Lookup returns a live grant of addr to the client, or nil, and reports whether it allows port.
// It prefers a grant that does, and then the one that lasts longest.
func (t *Table) Lookup(client, addr netip.Addr, port uint16, now time.Time) (found *Grant, allowed bool) {
	for _, g := range t.At(client, addr, now) {
		allows := g.Ports.Contains(port)
		if found == nil || allows && !allowed || allows == allowed && g.Until.After(found.Until) {
			found, allowed = g, allows
		}
	}
	return found, allowed
}

// At returns live grants of addr to the client: for each port that is open there, the one that lasts longest.
func (t *Table) At(client, addr netip.Addr, now time.Time) []*Grant {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(t.byAddr[addrKey{client, addr.Unmap()}]), func(g *Grant) bool { return !g.Until.After(now) })
}

// Addrs returns every address at which the client may have a grant.
func (t *Table) Addrs(client netip.Addr) (addrs []netip.Addr) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key := range t.byAddr {
		if key.client == client {
			addrs = append(addrs, key.addr)
		}
	}
	return addrs
}

// Len returns the number of pairs of host and address, summed over the grants.
func (t *Table) Len(now time.Time) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep(now)
	return t.pairs
}
