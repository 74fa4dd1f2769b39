package pin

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

// Records is what one family resolved to.
type Records struct {
	Status Status
	Chain  []string
	Addrs  []netip.Addr
}

// Held is a host's records. Its exported fields never change.
type Held struct {
	Host     string
	Families [2]Records
	// Seen is every address in either answer section, whatever its owner name:
	// the IPv4 records, then the IPv6 records, then the rest.
	Seen    []netip.Addr
	Expires time.Time

	retry time.Time   // when a family that failed is asked again
	asked atomic.Bool // since eviction last came by

	// The table's mutex guards these.
	owner      *owner
	prev, next *Held
}

// Served returns how many of Seen are the host's own addresses.
func (h *Held) Served() int { return len(h.Families[IPv4].Addrs) + len(h.Families[IPv6].Addrs) }

// due reports whether an asker of this family should have a failed family asked again.
func (h *Held) due(want Family, now time.Time) bool {
	return !h.retry.IsZero() && (want == Either || h.Families[want].Status.IsFailure()) && !now.Before(h.retry)
}

// answer turns one family back into the Answer that it came from, to be held beside a retry of the other.
func (h *Held) answer(f Family) Answer {
	r := h.Families[f]
	return Answer{r.Status, r.Chain, nil, slices.Concat(r.Addrs, h.Seen[h.Served():]), len(r.Addrs), forever}
}

// weight is the host's share of max_hosts: more than one if it is unusually
// large, so that huge answers cannot multiply the store's memory.
func (h *Held) weight() int {
	const addrSize, usualSize = 24, 768
	size := len(h.Host) + addrSize*len(h.Seen)
	for _, family := range h.Families {
		for _, name := range family.Chain {
			size += len(name)
		}
	}
	return 1 + size/usualSize
}

func (o *Options) hold(host string, answers *[2]Answer, now time.Time) *Held {
	v4, v6 := &answers[IPv4], &answers[IPv6]
	h := &Held{Host: host, Seen: slices.Concat(v4.Addrs[:v4.Served], v6.Addrs[:v6.Served])}
	for i := range answers {
		for _, stray := range answers[i].Addrs[answers[i].Served:] {
			if !slices.Contains(h.Seen, stray) {
				h.Seen = append(h.Seen, stray)
			}
		}
	}
	h.Families[IPv4] = Records{v4.Status, v4.Chain, h.Seen[:v4.Served]}
	h.Families[IPv6] = Records{v6.Status, v6.Chain, h.Seen[v4.Served:][:v6.Served]}

	ttl, missing := forever, forever
	for i := range answers {
		switch a := &answers[i]; {
		case a.Served > 0:
			ttl = min(ttl, a.TTL)
		case a.Status == NoSuchName:
			missing = min(missing, o.MinTTL, max(a.TTL, failureHold))
		case a.Status.IsFailure():
			h.retry = now.Add(failureHold)
		}
	}
	switch {
	case h.Served() > 0:
		h.Expires = now.Add(o.Clamp(ttl))
	case missing != forever:
		h.Expires = now.Add(missing)
	default:
		h.Expires = now.Add(failureHold)
	}
	return h
}
