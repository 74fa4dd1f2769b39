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

// The families.
const (
	IPv4 Family = iota
	IPv6
	Either
)

var qtypes = [...]uint16{IPv4: dns.TypeA, IPv6: dns.TypeAAAA}

// failureHold is how long a failure is held: long enough to absorb a stub's
// burst of retries, and short enough that service returns with upstream.
const failureHold = 500 * time.Millisecond

// Entry is a host's records, which never change. The usual host takes one
// small allocation, since the collector walks a hundred thousand of them.
type Entry struct {
	Host string
	// Seen is every address in either answer section, whatever its owner name:
	// the IPv4 records, then the IPv6 records, then the rest.
	Seen    []netip.Addr
	Expires time.Time

	chains *chains // nil if there is no CNAME
	// retry is how long before Expires a family that failed is asked again.
	retry  time.Duration
	served [2]uint16
	status [2]Status
	asked  atomic.Bool // since eviction last came by

	// The table's mutex guards these.
	owner      *owner
	prev, next *Entry

	room [2]netip.Addr // for Seen
}

type chains struct {
	of  [2][]string
	all []string
}

// Status returns how the query for one family ended.
func (h *Entry) Status(f Family) Status { return h.status[f] }

// Chain returns one family's CNAME targets in order.
func (h *Entry) Chain(f Family) []string {
	if h.chains == nil {
		return nil
	}
	return h.chains.of[f]
}

// Aliases returns the CNAME targets of both families.
func (h *Entry) Aliases() []string {
	if h.chains == nil {
		return nil
	}
	return h.chains.all
}

// Served returns how many of Seen are the host's own addresses.
func (h *Entry) Served() int { return int(h.served[IPv4] + h.served[IPv6]) }

// due reports whether an asker of this family should have a failed family asked again.
func (h *Entry) due(want Family, now time.Time) bool {
	status := min(h.status[IPv4], h.status[IPv6])
	if want != Either {
		status = h.status[want]
	}
	return status.IsFailure() && h.Expires.Sub(now) <= h.retry
}

// answer turns one family back into the Answer that it came from, to be held beside a retry of the other.
func (h *Entry) answer(f Family) Answer {
	own := h.Seen[int(f)*int(h.served[IPv4]):][:h.served[f]]
	return Answer{h.status[f], h.Chain(f), nil, slices.Concat(own, h.Seen[h.Served():]), len(own), forever}
}

// weight is the host's share of max_hosts: more than one if it is unusually
// large, so that huge answers cannot multiply the store's memory.
func (h *Entry) weight() int {
	const addrSize, aliasSize, usualSize = 24, 32, 512
	size := len(h.Host) + addrSize*len(h.Seen)
	for _, name := range h.Aliases() {
		size += aliasSize + len(name)
	}
	return 1 + size/usualSize
}

// hold joins the answers of both families. The result expires no later than base, if there is one.
func (o *Options) hold(host string, answers *[2]Answer, base *Entry, now time.Time) *Entry {
	v4, v6 := &answers[IPv4], &answers[IPv6]
	h := &Entry{Host: host, served: [2]uint16{uint16(v4.Served), uint16(v6.Served)}, status: [2]Status{v4.Status, v6.Status}}
	h.Seen = append(append(h.room[:0], v4.Addrs[:v4.Served]...), v6.Addrs[:v6.Served]...)
	for i := range answers {
		for _, stray := range answers[i].Addrs[answers[i].Served:] {
			if !slices.Contains(h.Seen, stray) {
				h.Seen = append(h.Seen, stray)
			}
		}
	}
	if !slices.Equal(v4.Chain, v6.Chain) {
		h.chains = &chains{[2][]string{v4.Chain, v6.Chain}, slices.Concat(v4.Chain, v6.Chain)}
	} else if v4.Chain != nil {
		h.chains = &chains{[2][]string{v4.Chain, v4.Chain}, v4.Chain}
	}
	life := o.life(answers)
	if base != nil {
		life = min(life, base.Expires.Sub(now))
	}
	h.Expires, h.retry = now.Add(life), life-failureHold
	return h
}

// life returns how long a pair of answers is held.
func (o *Options) life(answers *[2]Answer) time.Duration {
	ttl, missing := forever, forever
	for i := range answers {
		if a := &answers[i]; a.Served > 0 {
			ttl = min(ttl, a.TTL)
		} else if a.Status == NoSuchName {
			missing = min(missing, o.MinTTL, max(a.TTL, failureHold))
		}
	}
	switch {
	case answers[IPv4].Served+answers[IPv6].Served > 0:
		return o.Clamp(ttl)
	case missing != forever:
		return missing
	default:
		return failureHold
	}
}
