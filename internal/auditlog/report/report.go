// Package report sums up an audit log in one pass and in bounded memory.
package report

import (
	"fmt"
	"hash/maphash"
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
	Uploads   []Upload  `json:"uploads"`

	Hosts  []*Host  `json:"hosts"`
	Agents []*Agent `json:"agents"`

	From          time.Time `json:"from,omitzero"`
	To            time.Time `json:"to,omitzero"`
	Lines         uint64    `json:"lines"`
	Decisions     uint64    `json:"decisions"`
	Verdicts      Verdicts  `json:"verdicts"`
	ByPolicy      uint64    `json:"policy_denials"` // the denials but for failed lookups
	Sent          uint64    `json:"sent"`
	Received      uint64    `json:"received"`
	ClientLibrary uint64    `json:"client_library"` // of the decisions
	Dropped       uint64    `json:"dropped"`        // beside the decisions, as gap lines state
	Damaged       uint64    `json:"damaged_lines"`  // skipped, so no filter applies to them

	ByReason   []Row    `json:"denials_by_reason"`
	ByHost     []Row    `json:"denials_by_host"`
	ByAgent    []Row    `json:"denials_by_agent"`
	ByRule     []Row    `json:"hits_by_rule"`
	NeverFired []Unused `json:"never_fired,omitzero"` // nil if no rules were given
	Notes      []string `json:"notes"`

	// Options.Detailed asks for these.
	Denials  []*Denial `json:"-"`
	Timeline Timeline  `json:"-"`
}

// Alerts returns how many things need a look.
func (r *Report) Alerts() int {
	return len(r.Rebinds) + len(r.Metadata) + len(r.ManyNames) + len(r.Uploads) + int(min(r.Dropped, 1))
}

// Empty reports whether no line was selected.
func (r *Report) Empty() bool { return r.From.IsZero() && r.Dropped == 0 }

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
	auditlog.Filter
	Detailed bool  // also list each denial, and make a timeline
	Rules    Rules // if not nil, name those that never fired
}

type builder struct {
	Report
	opts Options
	// seeDecision and seeContact run at the same time, and no field is changed by both.
	alerts                          alerts
	contacts                        contacts
	denials                         denials
	timeline                        timeline
	rules                           ruleSet
	outcomes                        [verdict.WouldDeny + 1]uint64
	reasons, hosts, agents, matched counts
}

// Read makes the report of a log.
func Read(in auditlog.Input, opts Options) (*Report, error) {
	b := &builder{opts: opts, rules: newRuleSet(opts.Rules)}
	b.contacts.hosts.limit = hostBytes
	b.reasons.limit, b.agents.limit, b.alerts.metadata.limit = smallTallyBytes, smallTallyBytes, smallTallyBytes
	b.alerts.init()
	damaged, err := in.Share(b.seeDecision, b.seeContact)
	if err != nil {
		return nil, err
	}
	b.Damaged = damaged
	return b.finish(), nil
}

// seeDecision gathers the alerts, the totals and the denials.
func (b *builder) seeDecision(e *auditlog.Entry) {
	if e.Form == auditlog.Event && e.Event == chain.Gap && b.opts.Match(e) {
		b.Dropped += e.Count
	}
	if !e.IsDecision() {
		return
	}
	host := maphash.String(seed, e.Host)
	b.alerts.seePublic(e, host)
	if !b.opts.Match(e) {
		return
	}
	b.alerts.see(e, host)
	b.count(e)
	if b.opts.Detailed {
		b.denials.see(e)
		b.timeline.see(e)
	}
}

// seeContact gathers what goes by agent and host.
func (b *builder) seeContact(e *auditlog.Entry) {
	if e.Form != auditlog.Event && b.opts.Match(e) {
		b.contacts.see(e)
	}
}

func (b *builder) count(e *auditlog.Entry) {
	b.Lines++
	if e.ByPolicy() {
		b.ByPolicy += e.Count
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
}

func (b *builder) finish() *Report {
	r := b.Report // A copy, so that the tables can be freed.
	r.Rebinds, r.Metadata, r.ManyNames, r.Uploads, r.Notes = []Rebind{}, []Attempt{}, []Spread{}, []Upload{}, []string{}
	r.Verdicts = Verdicts{b.outcomes[verdict.Allow], b.outcomes[verdict.Strip], b.outcomes[verdict.Deny], b.outcomes[verdict.WouldDeny]}
	r.ByReason, r.ByHost, r.ByAgent, r.ByRule = b.reasons.rows(), b.hosts.rows(), b.agents.rows(), b.matched.rows()
	r.NeverFired = b.rules.unused()
	b.alerts.fill(&r)
	b.contacts.fill(&r)
	r.Denials, r.Timeline = b.denials.finish(), b.timeline.finish()

	exact := []bool{
		b.reasons.exact(), b.hosts.exact(), b.agents.exact(), b.matched.exact(), b.alerts.metadata.exact(), b.contacts.domains.exact(),
		b.contacts.hosts.exact(), b.contacts.agents.exact(), b.contacts.flows.exact(), b.denials.exact(),
	}
	if slices.Contains(exact, false) {
		r.Notes = append(r.Notes, "There are too many names to count each: rare ones are left out, and the counts by name are lower bounds.")
	}
	if r.Damaged > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("Torn or damaged lines are left out: %d in all.", r.Damaged))
	}
	if len(r.NeverFired) > 0 && r.Verdicts.Allow == 0 {
		r.Notes = append(r.Notes, `No line says "allow". Under "audit ... denials" no allow rule is ever seen to fire.`)
	}
	return &r
}
