package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/auditlog/suggest"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// maxSummary is how many blocked hosts fit on a screen.
	maxSummary = 30
	// maxRemembered bounds the names that a record keeps beside its collector's.
	maxRemembered = 100_000
)

// runRecord is what a run has asked for, and been refused.
type runRecord struct {
	collector *suggest.Collector
	search    []string // the suffixes of the command's search list, each with a leading dot

	mu sync.Mutex
	// asked says, for each name, whether it was ever blocked.
	asked map[string]bool
	// overflowBlocked says that a name was blocked for which asked had no room.
	overflowBlocked bool
}

func newRunRecord() *runRecord {
	r := &runRecord{collector: suggest.NewCollector(suggest.Options{Denied: true}), asked: map[string]bool{}}
	if conf, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, suffix := range conf.Search {
			r.search = append(r.search, "."+strings.ToLower(strings.Trim(suffix, ".")))
		}
	}
	return r
}

func (r *runRecord) add(d *verdict.Decision, at time.Time) {
	r.collector.Add(d, at)
	blocked := (d.Outcome == verdict.Deny || d.Outcome == verdict.Strip) && !auditlog.EntryOf(d, at).Failed()
	r.mu.Lock()
	defer r.mu.Unlock()
	if before, known := r.asked[d.Host]; known || len(r.asked) < maxRemembered {
		r.asked[d.Host] = before || blocked
	} else if blocked {
		r.overflowBlocked = true
	}
}

// isSearchNoise reports whether host is only a stub resolver's try at a full name that it has also
// asked as it is, as api.example.com.lan is. The caller holds mu.
func (r *runRecord) isSearchNoise(host string) bool {
	return slices.ContainsFunc(r.search, func(suffix string) bool {
		bare, ok := strings.CutSuffix(host, suffix)
		_, asked := r.asked[bare]
		return ok && asked && strings.Contains(bare, ".")
	})
}

// anyBlocked reports whether the policy refused something, even if it was allowed later.
func (r *runRecord) anyBlocked() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for host, blocked := range r.asked {
		if blocked && !r.isSearchNoise(host) {
			return true
		}
	}
	return r.overflowBlocked
}

// offer returns the plain allow rule that would end a refusal, or "".
func (r *runRecord) offer(d *verdict.Decision, at time.Time) string {
	if d.Outcome != verdict.Deny || d.Rule.Directive == verdict.RuleAllowPrivate {
		return ""
	}
	if d.Address.IsValid() {
		if kind, _ := policy.KindOf(d.Address); kind != policy.Public {
			return ""
		}
	}
	s := suggest.For(auditlog.EntryOf(d, at))
	r.mu.Lock()
	defer r.mu.Unlock()
	if !s.Ready || r.isSearchNoise(d.Host) {
		return ""
	}
	return s.Args
}

// suggestions returns those for which keep is true.
func (r *runRecord) suggestions(keep func(suggest.Suggestion) bool) ([]suggest.Suggestion, error) {
	result, err := r.collector.Result()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(result.Suggestions, func(s suggest.Suggestion) bool {
		return !keep(s) || s.Blocked > 0 && r.isSearchNoise(string(s.Host))
	}), err
}

// printSummary names the hosts that are still blocked, each with the flag that would allow it.
func (r *runRecord) printSummary(w io.Writer, openByDefault bool) {
	blocked, err := r.suggestions(func(s suggest.Suggestion) bool { return s.Blocked > 0 })
	if err != nil {
		fmt.Fprintln(w, "dnsguard: the command asked for too many hosts to sum up; -audit FILE records them")
	}
	if len(blocked) == 0 {
		return
	}
	fmt.Fprintf(w, "dnsguard blocked %s:\n", english.Plural(len(blocked), "host", ""))
	slices.SortStableFunc(blocked, func(a, b suggest.Suggestion) int { return cmp.Compare(b.Blocked, a.Blocked) })
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, s := range blocked[:min(len(blocked), maxSummary)] {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", s.Host, s.Reason, cmp.Or(s.Flag(), "("+s.Note+")"))
	}
	_ = table.Flush()
	if len(blocked) > maxSummary {
		fmt.Fprintf(w, "  and %d more, which -audit FILE records\n", len(blocked)-maxSummary)
	}
	if openByDefault && slices.ContainsFunc(blocked, func(s suggest.Suggestion) bool { return s.Directive == verdict.RuleAllow }) {
		fmt.Fprintln(w, "The first -allow denies every other host. To open a port on all hosts instead: -rule 'ports 80,443,PORT'")
	}
}
