// Package report sums up an audit log in one pass and in bounded memory.
package report

import (
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Report is what a log shows. A denial here is any verdict but "allow".
type Report struct {
	Rebinds   []Rebind  `json:"rebinds"`
	Metadata  []Attempt `json:"metadata_attempts"`
	ManyNames []Spread  `json:"many_names"`

	From          time.Time `json:"from,omitzero"`
	To            time.Time `json:"to,omitzero"`
	Lines         uint64    `json:"lines"`
	Decisions     uint64    `json:"decisions"`
	Verdicts      Verdicts  `json:"verdicts"`
	ClientLibrary uint64    `json:"client_library"` // of the decisions
	Dropped       uint64    `json:"dropped"`        // beside the decisions, as gap lines own

	ByReason   []Row    `json:"denials_by_reason"`
	ByHost     []Row    `json:"denials_by_host"`
	ByAgent    []Row    `json:"denials_by_agent"`
	ByRule     []Row    `json:"hits_by_rule"`
	NeverFired []Unused `json:"never_fired,omitzero"` // nil if no rules were given
	Notes      []string `json:"notes"`
}

// Verdicts counts the decisions of each verdict.
type Verdicts struct {
	Allow     uint64 `json:"allow"`
	Strip     uint64 `json:"strip"`
	Deny      uint64 `json:"deny"`
	WouldDeny uint64 `json:"would_deny"`
}

// Row is a number of decisions.
type Row struct {
	Name  auditlog.Text `json:"name"`
	Count uint64        `json:"count"`
}

// Rebind is a host that was public and then resolved inward.
type Rebind struct {
	Host     auditlog.Text `json:"host"`
	PublicAt time.Time     `json:"public_at"` // first, to the second
	InwardAt time.Time     `json:"inward_at"` // last; Agent and Rule are of that line
	Agent    auditlog.Text `json:"agent"`
	Rule     auditlog.Text `json:"matched_rule"`
	Count    uint64        `json:"count"`
}

// Attempt is an agent's questions that led to a metadata service.
type Attempt struct {
	Agent  auditlog.Text `json:"agent"`
	Host   auditlog.Text `json:"host"`
	Target auditlog.Text `json:"target"`
	Count  uint64        `json:"count"`
}

// Spread is an agent's many distinct names under one domain.
type Spread struct {
	Agent  auditlog.Text `json:"agent"`
	Domain auditlog.Text `json:"domain"`
	Names  uint64        `json:"names"`
}

// Options narrow or widen a report.
type Options struct {
	Since time.Time // leave out earlier lines
	Rules Rules     // if not nil, name those that never fired
}

type builder struct {
	Report
	since                           time.Time
	alerts                          alerts
	rules                           ruleSet
	outcomes                        [verdict.WouldDeny + 1]uint64
	reasons, hosts, agents, matched tally
}

// Read makes the report of a log.
func Read(in auditlog.Input, opts Options) (*Report, error) {
	b := &builder{since: opts.Since, rules: newRuleSet(opts.Rules)}
	b.alerts.init()
	if err := in.Entries(b.see); err != nil {
		return nil, err
	}
	return b.finish(), nil
}

func (b *builder) see(e *auditlog.Entry) error {
	inWindow := !e.Time.Before(b.since)
	if !e.IsDecision() {
		if e.Event == chain.Gap && inWindow {
			b.Dropped += e.Count
		}
		return nil
	}
	b.alerts.see(e, inWindow)
	if !inWindow {
		return nil
	}
	b.Lines++
	if b.Lines == 1 || e.Time.Before(b.From) {
		b.From = e.Time.UTC()
	}
	if e.Time.After(b.To) {
		b.To = e.Time.UTC()
	}
	b.Decisions += e.Count
	b.outcomes[e.Outcome] += e.Count
	if e.Form == auditlog.ClientDecision {
		b.ClientLibrary += e.Count
	}
	if e.Outcome != verdict.Allow {
		b.reasons.add(string(e.Reason), e.Count)
		b.agents.add(e.Who(), e.Count)
		if e.Host != "" {
			b.hosts.add(e.Host, e.Count)
		}
	}
	if e.Rule != "" {
		b.matched.add(e.Rule, e.Count)
		b.rules.see(e)
	}
	return nil
}

func (b *builder) finish() *Report {
	r := b.Report // A copy, so that the tables can be freed.
	r.Rebinds, r.Metadata, r.ManyNames, r.Notes = []Rebind{}, []Attempt{}, []Spread{}, []string{}
	r.Verdicts = Verdicts{b.outcomes[verdict.Allow], b.outcomes[verdict.Strip], b.outcomes[verdict.Deny], b.outcomes[verdict.WouldDeny]}
	r.ByReason, r.ByHost, r.ByAgent, r.ByRule = b.reasons.rows(), b.hosts.rows(), b.agents.rows(), b.matched.rows()
	r.NeverFired = b.rules.unused()
	b.alerts.fill(&r)

	tallies := []*tally{&b.reasons, &b.hosts, &b.agents, &b.matched, &b.alerts.metadata, &b.alerts.domains}
	if slices.ContainsFunc(tallies, func(t *tally) bool { return !t.exact() }) {
		r.Notes = append(r.Notes, "There are too many names to count each: rare ones are left out, and the counts by name are lower bounds.")
	}
	if len(r.NeverFired) > 0 && r.Verdicts.Allow == 0 {
		r.Notes = append(r.Notes, `No line says "allow". Under "audit ... denials" no allow rule is ever seen to fire.`)
	}
	return &r
}
