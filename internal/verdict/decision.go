package verdict

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Decision is the part of a verdict that audit lines and metrics record.
// Its zero value denies.
type Decision struct {
	Outcome Outcome
	Reason  Reason
	// Host is the name asked, in lower case and without the final dot, or a bare
	// address. A name that was refused for its bytes stands here as it came.
	Host     string
	Qtype    string     // "A", "TXT"; "VERDICT" for a verdict query; empty for a connection
	Protocol Protocol   // set for a connection that the proxy judged
	Address  netip.Addr // the address that a connection was dialled to, if any
	Port     uint16     // 0 if no port was judged
	Client   netip.Addr
	Agent    string // namespace/pod, where the client's pod is known
	Profile  string
	Rule     Rule
	Resolved []netip.Addr // every address that upstream gave, denied ones too
}

// Clone returns a copy that shares no memory that the guard goes on to reuse.
func (d *Decision) Clone() Decision {
	c := *d
	c.Host, c.Resolved = strings.Clone(d.Host), slices.Clone(d.Resolved)
	return c
}

// Protocol is what a connection speaks, as far as its first bytes show.
type Protocol string

// The protocols.
const (
	TLS  Protocol = "tls"
	HTTP Protocol = "http"
	TCP  Protocol = "tcp"
)

// Traffic is the bytes that one client exchanged with one host and port.
type Traffic struct {
	Client   netip.Addr
	Agent    string
	Profile  string
	Host     string
	Port     uint16
	Sent     uint64 // by the client
	Received uint64
}

// VerdictQtype is the Qtype of a decision that answered a CH TXT query.
const VerdictQtype = "VERDICT"

// Directive is the word that a rule starts with.
type Directive string

// The directives that can decide a question.
const (
	RuleAllow        Directive = "allow"
	RuleDeny         Directive = "deny"
	RuleDenyCIDR     Directive = "deny_cidr"
	RuleAllowPrivate Directive = "allow_private"
	RuleAllowService Directive = "allow_service"
	RulePod          Directive = "pod" // no line: it says why a client's pod is not known
	RuleAllowLiteral Directive = "allow_literal"
	RuleUnlisted     Directive = "unlisted"
	RulePorts        Directive = "ports"
	RuleSearch       Directive = "search"
	RuleBaseline     Directive = "baseline"
)

// Rule leads to the line that decided. The zero value means that no rule did.
type Rule struct {
	Directive Directive
	Pattern   string // what follows the directive: "*.example.com:443", "10.0.0.0/8", "log"
	Origin
}

// Origin is a place in a Corefile or list file. It is empty for what is built in.
type Origin struct {
	File string
	Line int
}

// String returns "FILE:LINE".
func (o Origin) String() string { return o.File + ":" + strconv.Itoa(o.Line) }

// AppendTo appends the rule as "baseline 10.0.0.0/8" or "allow example.com (Corefile:7)".
func (r Rule) AppendTo(b []byte) []byte {
	if r.Directive == "" {
		return b
	}
	b = append(append(append(b, r.Directive...), ' '), r.Pattern...)
	if r.File == "" {
		return b
	}
	b = append(append(append(b, " ("...), r.File...), ':')
	return append(strconv.AppendInt(b, int64(r.Line), 10), ')')
}

// String returns what AppendTo appends.
func (r Rule) String() string { return string(r.AppendTo(nil)) }
