package report

import (
	"cmp"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/net/publicsuffix"

	"github.com/dnsguard/dnsguard/internal/audit/scan"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// manyNames is above what browsing or a build asks under one domain, and
	// far below what it takes to carry a file out in names.
	manyNames = 100
	// suspectBytes bounds each of the two sets of hosts that resolved inward.
	suspectBytes = 4 << 20
)

// metadataNames are the clouds' names for their metadata service.
var metadataNames = []string{"metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal", "metadata.tencentyun.com"}

// alerts gathers what needs a look. Lines may come in any order.
type alerts struct {
	public firstSeen
	// Hosts that resolved inward. Those known by then to have been public are
	// kept apart, so that a flood of the others cannot crowd them out.
	turned, inward rebinds
	metadata       tally // by asker, host and address
	named          novelty
	domains        tally // distinct names, by asker and domain

	key     []byte
	batch   [scan.BatchLen]hashes
	touched uint64 // keeps the compiler from leaving the touches out
}

type rebinds struct {
	byHost map[scan.Text]*Rebind
	bytes  int
	full   bool
}

// join makes one key of several texts. It lasts until the next call.
func (a *alerts) join(parts ...string) string {
	a.key = a.key[:0]
	for _, part := range parts {
		a.key = append(append(a.key, part...), separator...)
	}
	return unsafe.String(&a.key[0], len(a.key))
}

// separator is a byte that no guard writes.
const separator = "\xff"

func split(key scan.Text) (parts []scan.Text) {
	for part := range strings.SplitSeq(string(key), separator) {
		parts = append(parts, scan.Text(part))
	}
	return parts
}

// hashes are those of a line's host, and of its host and asker.
type hashes struct{ host, named uint64 }

// prepare hashes a batch, and touches the memory that each line will need. With
// many hosts every touch misses the cache; in one tight loop the misses overlap.
func (a *alerts) prepare(batch []scan.Entry) []hashes {
	all := a.batch[:len(batch)]
	for i := range batch {
		host := maphash.String(seed, batch[i].Host)
		all[i] = hashes{host, host + 31*maphash.String(seed, batch[i].Who())}
	}
	var touched uint64
	for _, h := range all {
		touched += a.public.touch(h.host) + *a.named.word(h.named)
	}
	a.touched = touched
	return all
}

// see takes a line. One from before the window only tells that a host was public.
func (a *alerts) see(e *scan.Entry, h hashes, inWindow bool) {
	passed := e.Outcome == verdict.Allow || e.Outcome == verdict.WouldDeny
	if passed && len(e.Resolved) > 0 && !strings.HasPrefix(e.Rule, string(verdict.RuleAllowPrivate)) {
		a.public.add(h.host, uint32(e.Time.Unix()))
	}
	if !inWindow {
		return
	}
	if e.Inward() {
		a.seeInward(e, h.host)
	}
	if !passed {
		if target := metadataTarget(e); target != "" {
			a.metadata.add(a.join(e.Who(), e.Host, target), e.Count)
		}
	}
	if domain := domainOf(e.Host); domain != "" && a.named.isNew(h.named) {
		a.domains.add(a.join(e.Who(), domain), 1)
	}
}

func (a *alerts) seeInward(e *scan.Entry, hash uint64) {
	set := &a.inward
	r := set.byHost[scan.Text(e.Host)]
	if r == nil {
		if _, wasPublic := a.public.get(hash); wasPublic {
			set = &a.turned
			r = set.byHost[scan.Text(e.Host)]
		}
	}
	if r == nil {
		if set.bytes > suspectBytes {
			set.full = true
			return
		}
		r = &Rebind{Host: scan.Keep(e.Host)}
		set.byHost[r.Host] = r
		set.bytes += 4*keyBytes + len(e.Host)
	}
	// The server's line says more than the client library's about the same refusal.
	if r.Count += e.Count; e.Time.Before(r.InwardAt) || e.Rule == "" && r.Rule != "" {
		return
	}
	r.InwardAt = e.Time.UTC()
	if who := e.Who(); string(r.Agent) != who || string(r.Rule) != e.Rule {
		set.bytes += len(who) + len(e.Rule) - len(r.Agent) - len(r.Rule)
		r.Agent, r.Rule = scan.Keep(who), scan.Keep(e.Rule)
	}
}

// metadataTarget returns the metadata address or name that a refused question led to, if any.
func metadataTarget(e *scan.Entry) string {
	if isMetadata(e.Host) || slices.Contains(metadataNames, e.Host) {
		return e.Host
	}
	if i := slices.IndexFunc(e.Resolved, isMetadata); i >= 0 {
		return e.Resolved[i]
	}
	return ""
}

func isMetadata(s string) bool {
	if !looksLikeAddr(s) {
		return false
	}
	addr, err := netip.ParseAddr(s)
	return err == nil && policy.IsMetadata(addr)
}

// looksLikeAddr spares names the cost of an error from netip.
func looksLikeAddr(s string) bool {
	return s != "" && ('0' <= s[len(s)-1] && s[len(s)-1] <= '9' || strings.IndexByte(s, ':') >= 0)
}

// domainOf returns the domain that one owner has and host is under, or "".
func domainOf(host string) string {
	last := strings.LastIndexByte(host, '.')
	dot := strings.LastIndexByte(host[:max(0, last)], '.')
	if dot < 0 || verdict.Host(host).Numeric() {
		return ""
	}
	// Few suffixes have more than one label, and nearly all of those are under a country's code.
	if len(host)-last != len(".uk") {
		return host[dot+1:]
	}
	domain, err := publicsuffix.EffectiveTLDPlusOne(host)
	switch {
	case err != nil:
		return host[dot+1:]
	case domain == host:
		return ""
	default:
		return domain
	}
}

func (a *alerts) fill(r *Report) {
	for _, set := range []rebinds{a.turned, a.inward} {
		for host, rebind := range set.byHost {
			second, ok := a.public.get(maphash.String(seed, string(host)))
			if rebind.PublicAt = time.Unix(int64(second), 0).UTC(); ok && !rebind.PublicAt.After(rebind.InwardAt) {
				r.Rebinds = append(r.Rebinds, *rebind)
			}
		}
	}
	slices.SortFunc(r.Rebinds, func(a, b Rebind) int { return cmp.Or(b.InwardAt.Compare(a.InwardAt), cmp.Compare(a.Host, b.Host)) })
	for _, row := range a.metadata.rows() {
		parts := split(row.Name)
		r.Metadata = append(r.Metadata, Attempt{parts[0], parts[1], parts[2], row.Count})
	}
	for _, row := range a.domains.rows() {
		if row.Count >= manyNames {
			parts := split(row.Name)
			r.ManyNames = append(r.ManyNames, Spread{parts[0], parts[1], row.Count})
		}
	}
	if a.public.full || a.turned.full || a.inward.full {
		r.Notes = append(r.Notes, "There are too many hosts to follow each from public to inward; use -since, or fewer files.")
	}
}
