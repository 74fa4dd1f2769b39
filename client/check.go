package client

import (
	"context"
	"regexp"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/weburl"
)

var looksLikeURL = regexp.MustCompile(`^\s*(?i:https?:|[a-z][a-z0-9+.-]*://)`)

// Check is CheckURL for a target that starts with "http:", "https:" or "SCHEME://",
// and CheckHost for any other.
func (g *Guard) Check(ctx context.Context, target string) (Verdict, error) {
	if looksLikeURL.MatchString(target) {
		return g.CheckURL(ctx, target)
	}
	return g.CheckHost(ctx, target)
}

// CheckURL judges the host and port of an http or https URL, read as browsers read it.
// Unless the verdict allows, the error is a [*Denial].
//
// A check alone does not bind a later connection, which may look the name up again.
// To connect, use [Guard.HTTPClient] or [Guard.DialContext].
func (g *Guard) CheckURL(ctx context.Context, rawURL string) (Verdict, error) {
	return g.check(ctx, weburl.Parse(rawURL))
}

// CheckHost judges a name or an address, with an optional port.
// Unless the verdict allows, the error is a [*Denial].
func (g *Guard) CheckHost(ctx context.Context, hostport string) (Verdict, error) {
	target, err := verdict.ParseTarget(hostport)
	if err != nil {
		return g.check(ctx, weburl.Origin{Refusal: DomainNotAllowed}) // as the guard says of such a name
	}
	return g.check(ctx, weburl.Origin{Target: target})
}

func (g *Guard) check(ctx context.Context, o weburl.Origin) (Verdict, error) {
	var r reply
	if o.Refusal == "" {
		r = g.ask(ctx, o.Target)
	}
	v := judge(o, r.Answer)
	if !v.Allowed() {
		return v, g.deny(ctx, v, r.err)
	}
	return v, nil
}

// judge joins what the URL's text says with what the guard said of its host.
func judge(o weburl.Origin, answer verdict.Answer) Verdict {
	v := Verdict{Scheme: o.Scheme, Host: o.Target.Name(), Port: o.Target.Port}
	switch {
	case o.Refusal != "":
		v.Reason = o.Refusal
	case !answer.Allowed:
		v.Reason = answer.Reason
	case o.Disputed:
		return Verdict{Reason: UnparseableURL}
	default:
		v.Addrs = answer.Addrs
		v.byName = len(answer.Addrs) == 0
	}
	return v
}
