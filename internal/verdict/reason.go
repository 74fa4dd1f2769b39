// Package verdict is the vocabulary that the server and its clients share:
// outcomes, reasons, hosts, ports, and the text form of a verdict.
package verdict

// Outcome is what the guard did with a question. The zero value denies.
type Outcome uint8

// The outcomes. Every one but Deny lets the asker go ahead.
const (
	Deny      Outcome = iota
	Allow             // every address is clean
	Strip             // the denied addresses were left out
	WouldDeny         // no rule allows the name, but "unlisted log" resolved it
)

// String returns the word that audit lines and metrics use.
func (o Outcome) String() string {
	switch o {
	case Allow:
		return "allow"
	case Strip:
		return "strip"
	case WouldDeny:
		return "would_deny"
	default:
		return "deny"
	}
}

// Reason says why a question was not simply allowed. It is all that the asker learns.
type Reason string

// The server's reasons.
const (
	PrivateIPRange    Reason = "private_ip_range"
	DeniedIPRange     Reason = "denied_ip_range"
	DomainNotAllowed  Reason = "domain_not_allowed"
	DomainDenied      Reason = "domain_denied"
	SearchSuffix      Reason = "search_suffix"
	ClientNotAllowed  Reason = "client_not_allowed"
	PortNotAllowed    Reason = "port_not_allowed"
	IPLiteralBlocked  Reason = "ip_literal_blocked"
	QtypeBlocked      Reason = "qtype_blocked"
	ConnectionBlocked Reason = "connection_blocked"
	NoServerName      Reason = "no_server_name"
	AmbiguousHost     Reason = "ambiguous_host"
	NoSuchHost        Reason = "no_such_host"
	EmptyAnswer       Reason = "empty_answer"
	UpstreamTimeout   Reason = "upstream_timeout"
	UpstreamError     Reason = "upstream_error"
	Overloaded        Reason = "overloaded"
)

// The client library's own reasons.
const (
	UnparseableURL   Reason = "unparseable_url"
	SchemeBlocked    Reason = "scheme_blocked"
	TooManyRedirects Reason = "too_many_redirects"
	InputTooLarge    Reason = "input_too_large"
	GuardUnreachable Reason = "guard_unreachable"
)

// Transient reports whether no verdict was to be had, so that asking again may help.
func (r Reason) Transient() bool {
	switch r {
	case EmptyAnswer, UpstreamTimeout, UpstreamError, Overloaded, GuardUnreachable:
		return true
	default:
		return false
	}
}
