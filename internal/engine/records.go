package engine

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// answerRecords decides a question of a type other than A and AAAA.
func (e *Engine) answerRecords(q *Question, f *facts, host string, v *Verdict) need {
	if addr, ok := parseReverse(host); ok {
		var s policy.Screening
		v.Rules.Screen(verdict.Host(host), addr, &s)
		if s.Reason != "" {
			return v.deny(s.Reason, s.Rule)
		}
	}
	key := cache.Key{Host: host, Type: q.Type}
	if host != v.Host {
		key.Alias = v.Host
	}
	if !e.lookUp(lookup{key, cache.Sole}, f, v) {
		return resolution
	}
	entry := v.Entry
	for _, name := range entry.Aliases() {
		if deniesAlias(v.Rules, name, v) {
			return nothing
		}
	}
	switch status := entry.Status(cache.Sole); {
	case status.IsFailure():
		return v.deny(failure(status), v.Rule)
	case status == cache.NoSuchName:
		v.noSuchName(f.now)
		return nothing
	}
	v.Records = entry.Records(f.intercepted() || f.usesGateway(v))
	if entry.Embedded() != nil {
		screenEmbedded(v)
	}
	if v.Records == nil {
		v.Chain, v.SOA = entry.Chain(cache.Sole), entry.SOA
	}
	v.lastFor(cache.Sole, f.now)
	e.aliases.note(f, v)
	return nothing
}

// screenEmbedded leaves out each record that has a denied address in its data. The
// names in such types are never compressed, so no other record points into it.
func screenEmbedded(v *Verdict) {
	var s policy.Screening
	denied := func(addr netip.Addr) bool {
		v.Rules.Screen(verdict.Host(v.Entry.Host), addr, &s)
		return s.Reason != ""
	}
	embedded, passed := v.Entry.Embedded(), false
	v.kept = v.kept[:0]
	for record := range v.Records.All {
		if record.Type() != dns.TypeCNAME {
			addrs := embedded[0]
			embedded = embedded[1:]
			if slices.ContainsFunc(addrs, denied) {
				v.strip(&s)
				continue
			}
			passed = true
		}
		v.kept = append(v.kept, record.Whole...)
	}
	v.Records = nil
	if passed {
		v.Records = v.kept
	}
}
