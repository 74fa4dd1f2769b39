package auditlog

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unsafe"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Form is what sort of line an object is.
type Form uint8

// The forms.
const (
	Other          Form = iota // some other program's
	Torn                       // the start of an audit line
	Decision                   // the server's
	ClientDecision             // the client library's
	Traffic                    // the bytes of a client's connections to one host and port
	Event                      // a line about the log itself
)

// Fields are the parts of a line that the readers use.
type Fields struct {
	Stamp    string           `json:"time"`
	Verdict  string           `json:"verdict"`
	Reason   verdict.Reason   `json:"reason"`
	Host     string           `json:"host"`
	Qtype    string           `json:"qtype"`
	Protocol verdict.Protocol `json:"protocol"`
	Client   string           `json:"client"`
	Agent    string           `json:"agent_id"`
	Session  string           `json:"session_id"`
	Profile  string           `json:"profile"`
	Rule     string           `json:"matched_rule"`
	Resolved []string         `json:"resolved_ips"`
	Address  string           `json:"address"`
	Sent     uint64           `json:"sent"`
	Received uint64           `json:"received"`
	Port     uint16           `json:"port"`
	Count    uint64           `json:"count"`
	Event    chain.Event      `json:"event"`
	Version  uint16           `json:"version"`
	Level    string           `json:"level"`
	Scheme   string           `json:"scheme"`
	Tool     string           `json:"tool"`
}

// Entry is a line. Its strings point into the reader's buffer: see Keep.
type Entry struct {
	Fields
	Form    Form
	Time    time.Time
	Outcome verdict.Outcome
}

// EntryOf returns the entry that the line of a decision would give. It shares d's strings.
func EntryOf(d *verdict.Decision, at time.Time) *Entry {
	e := &Entry{Form: Decision, Time: at, Outcome: d.Outcome, Fields: Fields{
		Verdict: d.Outcome.String(), Reason: d.Reason, Host: d.Host, Qtype: d.Qtype, Protocol: d.Protocol,
		Agent: d.Agent, Profile: d.Profile, Rule: d.Rule.String(), Port: d.Port, Count: 1,
	}}
	if d.Client.IsValid() {
		e.Client = d.Client.Unmap().String()
	}
	if d.Address.IsValid() {
		e.Address = d.Address.Unmap().String()
	}
	for _, addr := range d.Resolved {
		e.Resolved = append(e.Resolved, addr.String())
	}
	return e
}

// IsDecision reports whether the line has a verdict.
func (e *Entry) IsDecision() bool { return e.Form == Decision || e.Form == ClientDecision }

// IsConnection reports whether a decision is about a connection, and not a lookup or a URL.
func (e *Entry) IsConnection() bool { return e.Protocol != "" || e.Reason == verdict.ConnectionBlocked }

// Failed reports whether a decision says "deny" only because there was no answer to give.
func (e *Entry) Failed() bool { return e.Reason == verdict.NoSuchHost || e.Reason.Transient() }

// ByPolicy reports whether the policy withheld something, or would have but for "unlisted log".
func (e *Entry) ByPolicy() bool { return e.Outcome != verdict.Allow && !e.Failed() }

// Unknown is the agent of a line that names none.
const Unknown = "unknown"

// Who names the agent as well as the line allows.
func (e *Entry) Who() string {
	if e.Agent != "" {
		return e.Agent
	}
	return cmp.Or(e.Client, e.Session, Unknown)
}

// Inward reports whether the host resolved to a denied address.
func (e *Entry) Inward() bool {
	return e.Reason == verdict.PrivateIPRange || e.Reason == verdict.DeniedIPRange
}

// Matched takes apart what verdict.Rule.AppendTo wrote. It leaves out the line number.
func (e *Entry) Matched() (r verdict.Rule) {
	directive, rest, _ := strings.Cut(e.Rule, " ")
	pattern, origin, _ := strings.Cut(rest, " (")
	r.Directive, r.Pattern = verdict.Directive(directive), pattern
	r.File = origin[:max(0, strings.LastIndexByte(origin, ':'))]
	return r
}

// Opening is how every audit line starts. It occurs nowhere else in one.
const Opening = `{"time":"`

// Parser reads one line at a time, and allocates nothing for most.
type Parser struct {
	entry Entry
	time  time.Time // the last that was read
	stamp []byte    // its text
}

// Parse reads an object. The result lasts until the next call, or until object changes.
func (p *Parser) Parse(object []byte) *Entry {
	p.parse(object, &p.entry)
	return &p.entry
}

func (p *Parser) parse(object []byte, e *Entry) {
	line := unsafe.String(unsafe.SliceData(object), len(object))
	e.Fields = Fields{Count: 1, Resolved: e.Resolved[:0]}
	if !e.readPlain(line) {
		e.Fields = Fields{Count: 1}
		if json.Unmarshal(object, &e.Fields) != nil {
			e.Fields, e.Form = Fields{}, Other
			if startsLikeOurs(line) && !json.Valid(object) {
				e.Form = Torn
			}
			return
		}
	}
	e.Form = p.form(object, e)
	if e.Form != Event {
		e.Version = 0 // Another program's may mean anything.
	}
}

// startsLikeOurs reports whether line goes as far as the key after the time, and that is one of ours.
func startsLikeOurs(line string) bool {
	stamp, ok := strings.CutPrefix(line, Opening)
	_, rest, _ := strings.Cut(stamp, `"`)
	return ok && (strings.HasPrefix(rest, `,"verdict"`) || strings.HasPrefix(rest, `,"event"`))
}

func (p *Parser) form(object []byte, e *Entry) Form {
	if e.Stamp == "" {
		return Other
	}
	if e.Stamp != string(p.stamp) {
		p.stamp = append(p.stamp[:0], e.Stamp...)
		if p.time.UnmarshalText(p.stamp) != nil {
			p.stamp = p.stamp[:0]
			return Other
		}
	}
	e.Time = p.time
	for _, e.Outcome = range [...]verdict.Outcome{verdict.Allow, verdict.Deny, verdict.WouldDeny, verdict.Strip} {
		if e.Verdict != e.Outcome.String() {
			continue
		}
		if e.Client == "" && e.Rule == "" && len(e.Resolved) == 0 && cmp.Or(e.Level, e.Scheme, e.Tool, e.Session) != "" {
			return ClientDecision
		}
		return Decision
	}
	if e.Event == "" {
		return Other
	}
	if e.Event == chain.Traffic && e.Host != "" && e.Sent|e.Received != 0 {
		return Traffic
	}
	// Many programs log an event "start". Ours comes with a seal.
	if _, sealed := chain.Parse(object); sealed || e.Event == chain.Gap {
		return Event
	}
	return Other
}
