package cache

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// Family is an address family, or Either.
type Family uint8

// The families. An entry of another type than A and AAAA has only the first, as Sole.
const (
	IPv4 Family = iota
	IPv6
	Either

	Sole = IPv4
)

// failureTTL is the least that RFC 9520 allows, so that service returns soon after upstream does.
const failureTTL = time.Second

// Key names an entry.
type Key struct {
	Host string // in lower case, without the final dot
	// Alias, if set, is a CNAME target of Host. The entry then answers for that name, though upstream is asked for Host.
	Alias string
	Type  uint16 // 0 for the addresses of both families
}

// qtypes returns what upstream is asked for each family.
func (k Key) qtypes() [2]uint16 {
	if k.Type != 0 {
		return [2]uint16{Sole: k.Type}
	}
	return [2]uint16{IPv4: dns.TypeA, IPv6: dns.TypeAAAA}
}

// Entry is what upstream said for one Key.
type Entry struct {
	content

	used       atomic.Bool // since eviction last came by
	refreshing [2]atomic.Bool
	successor  atomic.Pointer[Entry] // fetched ahead of time

	// The table's mutex guards these.
	owner      *owner
	prev, next *Entry

	room [2]netip.Addr // for Seen, so that the usual host is one object for the collector to walk
}

// content is the part of an Entry that never changes.
type content struct {
	Key
	// Seen is every address in either answer section, whatever its owner name:
	// the IPv4 records, then the IPv6 records, then the rest.
	Seen    []netip.Addr
	Expires time.Time
	// SOA is upstream's, if it gave one with a negative answer.
	SOA Section

	chains  *chains // nil if there is no CNAME
	records *records

	// These are times before Expires.
	life        time.Duration // the entry comes into force
	refresh     time.Duration // a hit has it fetched again
	lapse       time.Duration // the family with no addresses, if only one has some, must be asked again
	refreshPart time.Duration // a hit for that family has it fetched again

	served [2]uint16
	status [2]Status
}

type chains struct {
	of  [2][]string
	all []string
}

// Status returns how the query for one family ended.
func (e *Entry) Status(f Family) Status { return e.status[f] }

// Chain returns one family's CNAME targets in order.
func (e *Entry) Chain(f Family) []string {
	if e.chains == nil {
		return nil
	}
	return e.chains.of[f]
}

// Aliases returns every CNAME target in the entry.
func (e *Entry) Aliases() []string {
	if e.chains == nil {
		return nil
	}
	return e.chains.all
}

// Served returns how many of Seen are the host's own addresses.
func (e *Entry) Served() int { return int(e.served[IPv4] + e.served[IPv6]) }

// Has reports whether upstream gave the host an address of one family.
func (e *Entry) Has(f Family) bool { return e.served[f] > 0 }

// Records returns the answer for a type other than A and AAAA, with its CNAME
// chain, or nil. HTTPS and SVCB records have no address hints, and with tcpOnly no ech or h3.
func (e *Entry) Records(tcpOnly bool) Section {
	switch {
	case e.records == nil:
		return nil
	case tcpOnly:
		return e.records.tcpOnly
	default:
		return e.records.all
	}
}

// Embedded returns the addresses inside each record of the asked type, or nil if none has any.
func (e *Entry) Embedded() [][]netip.Addr {
	if e.records == nil {
		return nil
	}
	return e.records.addrs
}

// TTL returns how much longer the answer for one family lasts.
func (e *Entry) TTL(f Family, now time.Time) time.Duration {
	if f != Either && !e.Has(f) {
		return e.Expires.Sub(now) - e.lapse
	}
	return e.Expires.Sub(now)
}

func (e *Entry) hasData() bool { return e.Served() > 0 || e.records != nil }

func (e *Entry) inForce(now time.Time) bool {
	left := e.Expires.Sub(now)
	return left > 0 && left <= e.life
}

// lacks reports whether want takes in a family that has no addresses.
func (e *Entry) lacks(want Family) bool { return want == Either || !e.Has(want) }

// answers reports whether the entry will do for a client that wants this family, with so much time left.
// IPv4 addresses do for Either: nearly every client can use them, so none waits for IPv6.
func (e *Entry) answers(want Family, left time.Duration) bool {
	switch {
	case want != Either && e.status[want] == Pending, want == Either && e.status[IPv4] == Pending:
		return false
	case want == Either && e.Has(IPv4):
		return true
	default:
		return left > e.lapse || !e.lacks(want)
	}
}

// answer turns one family back into the answer that it came from, to be cached beside a new one for the other.
func (e *Entry) answer(f Family) answer {
	own := e.Seen[int(f)*int(e.served[IPv4]):][:e.served[f]]
	return answer{status: e.status[f], chain: e.Chain(f), addrs: slices.Concat(own, e.Seen[e.Served():]), served: len(own), ttl: forever}
}

// entrySize is the data that one of max_hosts stands for.
const entrySize = 512

// weight is the entry's share of max_hosts: one, and one more for each entrySize bytes.
func (e *Entry) weight() int {
	const addrSize, aliasSize = 24, 32
	size := len(e.Host) + len(e.Alias) + addrSize*len(e.Seen) + len(e.SOA)
	for _, name := range e.Aliases() {
		size += aliasSize + len(name)
	}
	if e.records != nil {
		size += e.records.size()
	}
	return 1 + size/entrySize
}

// newEntry joins the answers of both families. The entry has no lifetime yet.
func newEntry(key Key, answers *[2]answer) *Entry {
	v4, v6 := &answers[IPv4], &answers[IPv6]
	e := &Entry{content: content{
		Key: key, records: answers[Sole].records,
		served: [2]uint16{uint16(v4.served), uint16(v6.served)}, status: [2]Status{v4.status, v6.status},
	}}
	if key.Type == 0 {
		e.setAddresses(v4, v6)
	}
	switch {
	case e.records != nil && e.records.targets != nil:
		e.chains = &chains{all: e.records.targets}
	case !slices.Equal(v4.chain, v6.chain):
		e.chains = &chains{[2][]string{v4.chain, v6.chain}, slices.Concat(v4.chain, v6.chain)}
	case v4.chain != nil:
		e.chains = &chains{[2][]string{v4.chain, v4.chain}, v4.chain}
	}
	e.SOA = answers[e.Negative()].soa
	return e
}

func (e *Entry) setAddresses(v4, v6 *answer) {
	e.Seen = append(append(e.room[:0], v4.addrs[:v4.served]...), v6.addrs[:v6.served]...)
	for _, strays := range [...][]netip.Addr{v4.addrs[v4.served:], v6.addrs[v6.served:]} {
		for _, stray := range strays {
			if !slices.Contains(e.Seen, stray) {
				e.Seen = append(e.Seen, stray)
			}
		}
	}
}

// Negative returns the family whose negative answer or failure counts, if there is one.
func (e *Entry) Negative() Family {
	if e.Has(IPv4) || !e.Has(IPv6) && e.status[IPv4] != NoSuchName && e.status[IPv6] == NoSuchName {
		return IPv6
	}
	return IPv4
}
