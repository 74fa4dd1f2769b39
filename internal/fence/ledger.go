package fence

import (
	"fmt"
	"maps"
	"net/netip"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The bounds on what the fence holds. A grant is one address of one host; it
// takes an opening for each block of its ports, which hosts on one address share.
const (
	MaxGrants   = 250_000
	maxOpenings = 4 * MaxGrants
)

// linger is how long the ledger remembers an ended opening. The kernel starts
// its timeout a little later than the ledger does, and an opening that the
// kernel still has must be renewed: adding it again would change nothing.
const linger = moment(time.Minute)

// ErrFull is what Grant returns past the bounds.
var ErrFull = fmt.Errorf("the fence is full: it holds %d grants and %d blocks of ports at most", MaxGrants, maxOpenings)

// moment is a time on the monotonic clock, counted from when the fence was opened.
type moment time.Duration

type grantKey struct {
	host verdict.Host
	addr netip.Addr
}

type grant struct {
	basis *Basis
	ports verdict.Ports
	until moment
}

// opening is a block of ports at an address: the key of one element of the table.
type opening struct {
	addr  netip.Addr
	ports verdict.PortRange
}

// lease is the longest of the grants that need an opening.
type lease struct {
	basis *Basis
	until moment
}

// ledger holds the grants, and the openings that they add up to.
type ledger struct {
	grants   map[grantKey]grant
	openings map[opening]lease
}

func newLedger() ledger { return ledger{map[grantKey]grant{}, map[opening]lease{}} }

// grant makes ports open at addrs until needed at least, and returns when the
// first of those grants ends. The ones that it has to make or extend last until until.
func (l *ledger) grant(basis *Basis, addrs []netip.Addr, ports verdict.Ports, needed, until moment, c changes) (moment, error) {
	if !l.hasRoom(basis.Host, addrs, ports) {
		return 0, ErrFull
	}
	soonest := until
	for _, addr := range addrs {
		key := grantKey{basis.Host, addr}
		g, ok := l.grants[key]
		if !ok || g.until < needed || !g.ports.Covers(ports) {
			g = grant{basis, g.ports.Union(ports), max(g.until, until)}
			l.enter(key, g, c)
		}
		soonest = min(soonest, g.until)
	}
	return soonest, nil
}

// hasRoom counts only what would be new, so a full fence still renews its grants.
func (l *ledger) hasRoom(host verdict.Host, addrs []netip.Addr, ports verdict.Ports) bool {
	grants, openings := 0, 0
	for _, addr := range addrs {
		if _, ok := l.grants[grantKey{host, addr}]; !ok {
			grants++
		}
		for block := range blocks(ports) {
			if _, ok := l.openings[opening{addr.Unmap(), block}]; !ok {
				openings++
			}
		}
	}
	return (grants == 0 || len(l.grants)+grants <= MaxGrants) && (openings == 0 || len(l.openings)+openings <= maxOpenings)
}

// enter records a grant, and notes in c, if there is one, what the table must be told.
func (l *ledger) enter(key grantKey, g grant, c changes) {
	l.grants[key] = g
	for block := range blocks(g.ports) {
		o := opening{key.addr.Unmap(), block} // a mapped address is dialled over IPv4
		old, known := l.openings[o]
		if known && old.until >= g.until {
			continue
		}
		l.openings[o] = lease{g.basis, g.until}
		if c != nil {
			c.open(o, l.openings[o], known)
		}
	}
}

// inherit records the elements of an earlier guard's table as grants. A review must follow.
func (l *ledger) inherit(elements []element, now moment) {
	for _, e := range elements {
		key := grantKey{e.basis.Host, e.addr}
		g := l.grants[key]
		ports := verdict.Ports{{First: max(e.ports.First, 1), Last: e.ports.Last}}
		l.grants[key] = grant{e.basis, g.ports.Union(ports), max(g.until, now+moment(e.timeout))}
	}
	for key, g := range l.grants {
		l.enter(key, g, nil)
	}
}

// review cuts every grant down to what judge gives.
func (l *ledger) review(judge Judge) changes {
	rulings := map[*Basis]ruling{} // a large answer is judged once, not for each address
	cut := map[netip.Addr]bool{}
	for key, g := range l.grants {
		r, judged := rulings[g.basis]
		if !judged {
			if r = judge.rule(g.basis); len(g.basis.Addrs) > 2 {
				rulings[g.basis] = r
			}
		}
		ports := r.portsAt(key.addr)
		if ports.Covers(g.ports) {
			continue
		}
		cut[key.addr.Unmap()] = true
		if g.ports = ports; len(ports) > 0 {
			l.grants[key] = g
		} else {
			delete(l.grants, key)
		}
	}
	return l.reopen(cut)
}

// reopen works out anew the openings at addrs, from the grants that are left there.
func (l *ledger) reopen(addrs map[netip.Addr]bool) changes {
	c := changes{}
	for o := range l.openings {
		if addrs[o.addr] {
			delete(l.openings, o)
			c[o] = change{step: drop}
		}
	}
	for key, g := range l.grants {
		if addrs[key.addr.Unmap()] {
			l.enter(key, g, c)
		}
	}
	return c
}

func (l *ledger) sweep(now moment) {
	maps.DeleteFunc(l.grants, func(_ grantKey, g grant) bool { return g.until <= now })
	maps.DeleteFunc(l.openings, func(_ opening, lease lease) bool { return lease.until+linger <= now })
}

// elements returns what a new table must hold.
func (l *ledger) elements(now moment) []element {
	all := make([]element, 0, len(l.openings))
	for o, lease := range l.openings {
		if lease.until > now {
			all = append(all, change{lease, add}.element(o, now))
		}
	}
	return all
}

// changes is what the table must be told, once for each opening.
type changes map[opening]change

type change struct {
	lease
	step step
}

// open notes a new lease. known says whether the ledger had the opening before.
func (c changes) open(o opening, l lease, known bool) {
	if earlier, ok := c[o]; ok {
		known = earlier.step != add
	}
	if known {
		c[o] = change{l, renew}
	} else {
		c[o] = change{l, add}
	}
}

func (c changes) elements(now moment) []element {
	all := make([]element, 0, len(c))
	for o, change := range c {
		all = append(all, change.element(o, now))
	}
	return all
}

func (c change) element(o opening, now moment) element {
	// The kernel counts in milliseconds, and takes a timeout of 0 to mean for ever.
	return element{o, c.basis, max(time.Duration(c.until-now), time.Millisecond), c.step}
}
