package client

import (
	"net/netip"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Reason is the word that says why something was denied. Its Transient method reports
// whether no verdict was to be had, so that asking again may help.
type Reason = verdict.Reason

// The reasons that the server gives.
const (
	PrivateIPRange   = verdict.PrivateIPRange
	DeniedIPRange    = verdict.DeniedIPRange
	DomainNotAllowed = verdict.DomainNotAllowed
	DomainDenied     = verdict.DomainDenied
	SearchSuffix     = verdict.SearchSuffix
	ClientNotAllowed = verdict.ClientNotAllowed
	PortNotAllowed   = verdict.PortNotAllowed
	IPLiteralBlocked = verdict.IPLiteralBlocked
	NoSuchHost       = verdict.NoSuchHost
	EmptyAnswer      = verdict.EmptyAnswer
	UpstreamTimeout  = verdict.UpstreamTimeout
	UpstreamError    = verdict.UpstreamError
	Overloaded       = verdict.Overloaded
)

// The reasons that this package gives.
const (
	UnparseableURL   = verdict.UnparseableURL
	SchemeBlocked    = verdict.SchemeBlocked
	TooManyRedirects = verdict.TooManyRedirects
	InputTooLarge    = verdict.InputTooLarge
	GuardUnreachable = verdict.GuardUnreachable
)

// Verdict is the result of one check. Its zero value denies.
type Verdict struct {
	Scheme string       // empty unless a URL was checked
	Host   string       // a name in lower-case ASCII, or an address; empty if none could be read
	Port   uint16       // 0 if none was judged
	Reason Reason       // empty if allowed
	Addrs  []netip.Addr // the only addresses that may be dialled

	byName bool // A Backend allowed it without addresses, and leaves the lookup to a proxy.
}

// Allowed reports whether the caller may go ahead.
func (v Verdict) Allowed() bool { return len(v.Addrs) > 0 || v.byName }

// Denial is the error for whatever is not allowed. Its text is the reason alone,
// so it may be shown to an agent.
type Denial struct {
	Verdict
	// Redirected says that a redirect led to what was denied.
	Redirected bool

	cause error
}

func (d *Denial) Error() string { return string(d.Reason) }

// Unwrap returns what kept the guard from being reached. That may name
// the guard's address: it is for the operator.
func (d *Denial) Unwrap() error { return d.cause }
