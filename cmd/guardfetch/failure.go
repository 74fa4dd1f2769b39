package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/proxy"
)

// explain tells the agent why there is no page.
func (f *fetcher) explain(err error) string {
	denial, ok := errors.AsType[*client.Denial](err)
	if !ok {
		return "Fetch failed: " + string(asFailure(err))
	}
	text := "Fetch blocked: " + denial.Error()
	switch {
	case denial.Reason == client.GuardUnreachable:
		text += fmt.Sprintf("\nNo dnsguard answered at %s. Start guardfetch with -allow RULE to work without one, "+
			"or start dnsguard and pass its address, which is -server 127.0.0.1:1053 by default.", f.guard.Server())
	case denial.Reason == client.TooManyRedirects:
		text += fmt.Sprintf("\nThe limit is %d; -max-redirects sets it.", f.maxRedirects)
	case denial.Redirected:
		text += "\nThe URL is allowed, but a redirect led to " + destination(denial.Verdict) + "."
	case f.via != "" && (denial.Reason == client.NoSuchHost || denial.Reason.Transient()):
		text += "\nA name that does not resolve here goes on to the proxy only if an -allow rule names it exactly."
	}
	return text
}

// destination names the host of a verdict, but never an address.
func destination(v client.Verdict) string {
	_, err := netip.ParseAddr(v.Host)
	switch {
	case v.Host == "" || v.Port == 0:
		return "one that is not"
	case err == nil:
		return "a bare address"
	default:
		return fmt.Sprintf("%s:%d", v.Host, v.Port)
	}
}

// failure is an error whose text may be shown to the agent.
type failure string

func (f failure) Error() string { return string(f) }

// asFailure says what went wrong in fixed words, because the errors of net and tls name addresses.
func asFailure(err error) failure {
	if f, ok := errors.AsType[failure](err); ok {
		return f
	}
	if e, ok := errors.AsType[*proxy.DialError](err); ok && e.Hint != "" {
		return failure(e.Hint)
	}
	if e, ok := errors.AsType[*net.OpError](err); ok && e.Op == "proxyconnect" {
		return "The guard could not use its via proxy."
	}
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failure(fmt.Sprintf("the page is larger than %d bytes", limit.Limit))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the server's certificate is not valid for this host, or not trusted"
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return "it took too long"
	}
	switch {
	case errors.Is(err, context.Canceled):
		return "it was cancelled"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the connection was refused"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return "the host cannot be reached"
	default:
		return "the connection broke, or the reply was not valid"
	}
}
