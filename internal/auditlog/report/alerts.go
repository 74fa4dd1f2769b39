package report

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// maxRebinds bounds each of the two sets of hosts that resolved inward.
	maxRebinds = 10_000
)

// metadataNames are the clouds' names for their metadata service.
var metadataNames = []string{"metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal", "metadata.tencentyun.com"}

// alerts gathers what needs a look. Lines may come in any order.
type alerts struct {
	public firstSeen
	// Hosts that resolved inward. Those known by then to have been public are
	// kept apart, so that a flood of the others cannot crowd them out.
	turned, inward *simplelru.LRU[uint64, *Rebind] // by the hash of the host
	forgot         bool                            // one of them was full
	metadata       counts                          // by agent, host and address

	keys joiner
}

func (a *alerts) init() {
	evicted := func(uint64, *Rebind) { a.forgot = true }
	a.turned, _ = simplelru.NewLRU(maxRebinds, evicted) // Only a size below 1 is an error.
	a.inward, _ = simplelru.NewLRU(maxRebinds, evicted)
}

// seePublic notes when a host was given public addresses. It also takes the lines that a filter leaves out.
func (a *alerts) seePublic(e *auditlog.Entry, host uint64) {
	private := strings.HasPrefix(e.Rule, string(verdict.RuleAllowPrivate)) || strings.HasPrefix(e.Rule, string(verdict.RuleAllowService))
	if passed(e) && len(e.Resolved) > 0 && !private {
		a.public.add(host, uint32(e.Time.Unix()))
	}
}

func passed(e *auditlog.Entry) bool {
	return e.Outcome == verdict.Allow || e.Outcome == verdict.WouldDeny
}

// see takes a decision with the hash of its host.
func (a *alerts) see(e *auditlog.Entry, host uint64) {
	if e.Inward() {
		a.seeInward(e, host)
	}
	if !passed(e) {
		if target := metadataTarget(e); target != "" {
			a.metadata.add(a.keys.join(e.Who(), e.Host, target), e.Count)
		}
	}
}

func (a *alerts) seeInward(e *auditlog.Entry, hash uint64) {
	set := a.inward
	if _, wasPublic := a.public.get(hash); wasPublic && !set.Contains(hash) {
		set = a.turned
	}
	r, ok := set.Get(hash)
	if !ok {
		r = &Rebind{Host: auditlog.Keep(e.Host)}
		set.Add(hash, r)
	}
	r.Count += e.Count
	// The server's line says more than the client library's about the same refusal.
	if !e.Time.Before(r.InwardAt) && (e.Rule != "" || r.Rule == "") {
		r.InwardAt, r.Agent, r.Rule = e.Time.UTC(), auditlog.Keep(e.Who()), auditlog.Keep(e.Rule)
	}
}

// metadataTarget returns the metadata address or name that a refused question led to, if any.
func metadataTarget(e *auditlog.Entry) string {
	if isMetadata(e.Host) || slices.Contains(metadataNames, e.Host) {
		return e.Host
	}
	if isMetadata(e.Address) {
		return e.Address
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

func (a *alerts) fill(r *Report) {
	for _, set := range []*simplelru.LRU[uint64, *Rebind]{a.turned, a.inward} {
		for _, hash := range set.Keys() {
			rebind, _ := set.Peek(hash)
			second, ok := a.public.get(hash)
			rebind.PublicAt = time.Unix(int64(second), 0).UTC()
			if ok && !rebind.PublicAt.After(rebind.InwardAt) {
				r.Rebinds = append(r.Rebinds, *rebind)
			}
		}
	}
	slices.SortFunc(r.Rebinds, func(a, b Rebind) int { return cmp.Or(b.InwardAt.Compare(a.InwardAt), cmp.Compare(a.Host, b.Host)) })
	for _, row := range a.metadata.rows() {
		parts := split(string(row.Name))
		r.Metadata = append(r.Metadata, Attempt{parts[0], parts[1], parts[2], row.Count})
	}
	if a.public.full || a.forgot {
		r.Notes = append(r.Notes, "There are too many hosts to follow each from public to inward; use -since, or fewer files.")
	}
}
