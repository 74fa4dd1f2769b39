package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// answerAddresses screens every address of host, and picks what the client is told.
func (e *Engine) answerAddresses(q *Question, f *facts, host string, v *Verdict) need {
	family := q.family()
	if f.usesGateway(v) {
		// An address of either family will do, since the gateway dials the host.
		if missing := e.screenAddresses(lookup{cache.Key{Host: host}, cache.Either}, f, v); missing != nothing || v.Denied() {
			return missing
		}
		if !v.private {
			v.Gateway, v.Addrs = true, ofFamily(f.Config.Gateway.Addrs, family)
			v.lastFor(cache.Either, f.now)
			return nothing
		}
	}
	if missing := e.screenAddresses(lookup{cache.Key{Host: host}, family}, f, v); missing != nothing || v.Denied() {
		return missing
	}
	if family != cache.Either && v.Entry.Status(family).IsFailure() {
		return v.deny(failure(v.Entry.Status(family)), v.Rule)
	}
	v.Addrs = ofFamily(v.clean, family)
	v.lastFor(family, f.now)
	switch {
	case family == cache.Either:
	case len(v.Addrs) > 0:
		v.Chain = v.Entry.Chain(family)
	case !v.Entry.Has(family):
		v.Chain, v.SOA = v.Entry.Chain(family), v.Entry.SOA
	}
	e.aliases.note(f, v)

	// Record the answer, which opens the fence.
	if f.lacksGrant(v) {
		return grant
	}
	return nothing
}

// screenAddresses leaves the host's addresses that pass in v.clean, and denies if there are none.
func (e *Engine) screenAddresses(l lookup, f *facts, v *Verdict) need {
	if !e.lookUp(l, f, v) {
		return resolution
	}
	entry := v.Entry
	screen(v.Rules, basisOf(entry), entry.Served(), v)
	switch {
	case v.Denied(), len(v.clean) > 0:
	case entry.Status(entry.Negative()) == cache.NoSuchName:
		v.noSuchName(f.now)
	default:
		v.deny(failure(min(entry.Status(cache.IPv4), entry.Status(cache.IPv6))), v.Rule)
	}
	return nothing
}

// usesGateway reports whether the client is told the gateway's address for a public host.
func (f *facts) usesGateway(v *Verdict) bool {
	return f.Config.Gateway != nil && !v.Rules.Direct && v.Kind != ForTarget
}

// ofFamily returns one family's part of addresses that have IPv4 first.
func ofFamily(addrs []netip.Addr, family cache.Family) []netip.Addr {
	firstV6 := slices.IndexFunc(addrs, netip.Addr.Is6)
	if firstV6 < 0 {
		firstV6 = len(addrs)
	}
	switch family {
	case cache.IPv4:
		return addrs[:firstV6]
	case cache.IPv6:
		return addrs[firstV6:]
	default:
		return addrs
	}
}

// lastFor sets the TTL to what is left of one family's answer, but not under min_ttl.
func (v *Verdict) lastFor(family cache.Family, now time.Time) {
	v.TTL = max(v.TTL, v.Entry.TTL(family, now).Round(time.Second))
}

// noSuchName passes on upstream's NXDOMAIN, which is about the end of the chain (RFC 6604).
func (v *Verdict) noSuchName(now time.Time) {
	v.deny(verdict.NoSuchHost, v.Rule)
	v.Chain, v.SOA = v.Entry.Chain(v.Entry.Negative()), v.Entry.SOA
	v.lastFor(cache.Either, now)
}
