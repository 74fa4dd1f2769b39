package fence

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// linger is how long an expired element is remembered. The kernel starts its
// timeout a little later than the guard does, and an element that the kernel
// still has must be renewed: adding it again would change nothing.
const linger = time.Minute

// syncAtOnce bounds the addresses of one write, so that a large review holds up no new host for long.
const syncAtOnce = 2048

// namespace is the client of the grants that the fence mirrors.
var namespace netip.Addr

// installed is the elements that the kernel has, by address.
type installed map[netip.Addr][]lease

type lease struct {
	ports verdict.PortRange
	until time.Time
}

// Sync returns once the kernel agrees with the grants at addrs. Calls that come
// while another is being written share the next write.
func (f *Fence) Sync(addrs []netip.Addr) error {
	for some := range slices.Chunk(addrs, syncAtOnce) {
		if err := f.queue.submit(some, f.write); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fence) write(addrs []netip.Addr) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault != nil {
		return f.fault
	}
	changes := f.changes(addrs, time.Now())
	if len(changes) == 0 {
		return nil
	}
	f.observer.Wrote()
	if err := f.kernel.write(changes); err != nil {
		return f.repair(err)
	}
	return nil
}

// changes returns what the kernel must be told about addrs, and records it as installed.
func (f *Fence) changes(addrs []netip.Addr, now time.Time) (changes []element) {
	done := make(map[netip.Addr]bool, len(addrs)) // a transaction must name an element only once
	for _, addr := range addrs {
		if addr = addr.Unmap(); done[addr] {
			continue
		}
		done[addr] = true
		wanted := f.wanted(addr, now)
		var leases []lease
		for _, old := range f.installed[addr] {
			e, isWanted := wanted[old.ports]
			switch {
			case isWanted && now.Add(e.timeout).Equal(old.until):
				delete(wanted, old.ports)
				leases = append(leases, old)
			case isWanted:
				e.step = renew
				wanted[old.ports] = e
			case old.until.Sub(now) > linger:
				changes = append(changes, element{addr: addr, ports: old.ports, step: drop})
			case old.until.After(now):
				changes = append(changes, element{addr: addr, ports: old.ports, step: dropExpiring})
			default:
				leases = append(leases, old)
			}
		}
		for _, e := range wanted {
			leases = append(leases, lease{e.ports, now.Add(e.timeout)})
			e.timeout = max(e.timeout, time.Millisecond) // the kernel takes 0 ms to mean for ever
			changes = append(changes, e)
		}
		f.installed.set(addr, leases)
	}
	return changes
}

// wanted returns an element for each block of ports that is granted at addr and is not the proxy's.
func (f *Fence) wanted(addr netip.Addr, now time.Time) map[verdict.PortRange]element {
	wanted := map[verdict.PortRange]element{}
	proxied := portsAt(f.layout.Proxied, addr)
	for _, g := range f.grants.At(namespace, addr, now) {
		timeout := g.Until.Sub(now)
		for block := range blocks(g.Ports) {
			if timeout > wanted[block].timeout && !proxied.Covers(verdict.Ports{block}) {
				wanted[block] = element{addr: addr, ports: block, basis: &g.Basis, timeout: timeout, step: add}
			}
		}
	}
	return wanted
}

func portsAt(spans []Span, addr netip.Addr) verdict.Ports {
	i, _ := slices.BinarySearchFunc(spans, addr, func(s Span, addr netip.Addr) int { return s.Last.Compare(addr) })
	if i == len(spans) || addr.Less(spans[i].First) {
		return nil
	}
	return spans[i].Ports
}

func (in installed) set(addr netip.Addr, leases []lease) {
	if len(leases) == 0 {
		delete(in, addr)
		return
	}
	in[addr] = leases
}

func (in installed) sweep(now time.Time) {
	for addr, leases := range in {
		in.set(addr, slices.DeleteFunc(leases, func(l lease) bool { return now.Sub(l.until) > linger }))
	}
}
