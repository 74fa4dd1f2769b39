// Package grants remembers which client was given which address for which host.
//
// The engine adds a grant for an answer. Connections that go by address and
// reverse lookups read them, and the fence mirrors them into the kernel.
package grants

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Grace is how long a grant outlasts the TTL sent, since programs keep addresses longer than they should.
const Grace = 5 * time.Minute

// Basis is the records on which a host is judged. A grant keeps it, since a
// later policy may deny the host for a CNAME target or for a sibling address.
type Basis struct {
	Host    verdict.Host
	Aliases []string     // the CNAME targets of both families
	Addrs   []netip.Addr // every address that upstream gave
}

// Grant is one answer that a client was given. Neither it nor its slices change once it is added.
type Grant struct {
	// Client is who asked. The zero address stands for a whole network namespace,
	// whose programs ask from one address and connect from another.
	Client netip.Addr
	Basis  Basis
	Addrs  []netip.Addr // those of Basis.Addrs that were given out
	Ports  verdict.Ports
	Until  time.Time
	// Optional marks a grant whose answer is sent even if there is no room for it.
	// Such grants get only half of the table, so they never crowd out the others.
	Optional bool
}

// Judge returns the addresses and ports that the policy in force gives for a grant's basis.
type Judge func(*Grant) ([]netip.Addr, verdict.Ports)

// What a grant is charged, in bytes. The figures include the table's maps and a mirror's elements.
const (
	grantBytes   = 400
	aliasBytes   = 32
	seenBytes    = 24
	addressBytes = 160
	portBytes    = 64
	// rangeBytes is for the 30 aligned blocks of ports that a range takes at worst.
	rangeBytes = 30 * portBytes
)

func (g *Grant) size() int {
	n := grantBytes + len(g.Basis.Host) + len(g.Basis.Addrs)*seenBytes
	for _, alias := range g.Basis.Aliases {
		n += aliasBytes + len(alias)
	}
	perAddress := addressBytes
	for _, r := range g.Ports {
		if r.First == r.Last || r == (verdict.PortRange{First: 1, Last: 65535}) {
			perAddress += portBytes
		} else {
			perAddress += min(rangeBytes, portBytes*int(r.Last-r.First+1))
		}
	}
	return n + len(g.Addrs)*perAddress
}

// covers reports whether g gives these addresses and ports for long enough.
func (g *Grant) covers(addrs []netip.Addr, ports verdict.Ports, until time.Time) bool {
	return !g.Until.Before(until) && slices.Equal(g.Addrs, addrs) && g.Ports.Covers(ports)
}

// includes reports whether g leaves nothing that only other gives.
func (g *Grant) includes(other *Grant) bool {
	return !g.Until.Before(other.Until) && g.Ports.Covers(other.Ports) && len(common(other.Addrs, g.Addrs)) == len(other.Addrs)
}

// common returns those of addrs that are among others, in their order.
func common(addrs, others []netip.Addr) []netip.Addr {
	if slices.Equal(addrs, others) {
		return addrs
	}
	others = slices.SortedFunc(slices.Values(others), netip.Addr.Compare)
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		_, found := slices.BinarySearchFunc(others, addr, netip.Addr.Compare)
		return !found
	})
}

// narrow returns what judge leaves of g: g itself, a smaller grant, or nil.
func (g *Grant) narrow(judge Judge) *Grant {
	addrs, ports := judge(g)
	addrs = common(g.Addrs, addrs)
	if len(addrs) == len(g.Addrs) && ports.Covers(g.Ports) {
		return g
	}
	ports = intersect(g.Ports, ports)
	if len(addrs) == 0 || len(ports) == 0 {
		return nil
	}
	left := *g
	left.Addrs, left.Ports = addrs, ports
	return &left
}

func intersect(a, b verdict.Ports) (both verdict.Ports) {
	for len(a) > 0 && len(b) > 0 {
		r := verdict.PortRange{First: max(a[0].First, b[0].First), Last: min(a[0].Last, b[0].Last)}
		if r.First <= r.Last {
			both = append(both, r)
		}
		if a[0].Last < b[0].Last {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return both
}
