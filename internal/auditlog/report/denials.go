package report

import (
	"cmp"
	"strconv"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/auditlog/suggest"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Denial is the decisions in which the policy withheld one host and port from one profile, for one reason.
type Denial struct {
	Port    uint16
	Outcome verdict.Outcome
	Reason  auditlog.Text
	Rule    auditlog.Text // the one that fired
	Agents  Agents
	Count   uint64
	Last    time.Time
	Fix     suggest.Suggestion // with the host and the profile
}

type denials struct {
	tally[Denial]
	keys joiner
}

func (t *denials) see(e *auditlog.Entry) {
	if !e.ByPolicy() {
		return
	}
	it := t.add(t.keys.join(cmp.Or(e.Host, e.Address), strconv.Itoa(int(e.Port)), e.Verdict, string(e.Reason), e.Profile), e.Count)
	if it == nil {
		return
	}
	d := &it.value
	if d.Count == 0 {
		*d = Denial{Port: e.Port, Outcome: e.Outcome, Reason: auditlog.Keep(string(e.Reason)), Rule: auditlog.Keep(e.Rule), Fix: suggest.For(e)}
		t.charge(it, len(it.key)+len(d.Rule)+len(d.Fix.Args)+len(d.Fix.Note))
	}
	d.Count += e.Count
	if e.Time.After(d.Last) {
		d.Last = e.Time.UTC()
	}
	t.charge(it, d.Agents.addAgent(e.Who()))
}

func (t *denials) finish() (all []*Denial) {
	for _, it := range t.sorted() {
		all = append(all, &it.value)
	}
	return all
}
