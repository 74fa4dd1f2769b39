package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/weburl"
)

// route asks the service whether a host may be reached, and whether directly or through the proxy.
func (e *embedded) route(target verdict.Target) *verdict.Route {
	route := e.service.Route(&verdict.Connection{
		Way: verdict.WayProxy, Client: self, Protocol: verdict.TCP, Evidence: verdict.Name, Target: target,
	})
	e.service.RecordConnection(&route.Decision)
	return route
}

// viaTransport sends each request the way that its route says.
type viaTransport struct {
	guard *embedded
	// routed connects to the host, directly or by a tunnel.
	routed *http.Transport
	// forwarded hands a plain request to the proxy, since Squid and its like open no tunnel to port 80.
	forwarded *http.Transport
}

type routeKey struct{}

func newViaTransport(guard *embedded, base *http.Transport) *viaTransport {
	t := &viaTransport{guard, base.Clone(), base.Clone()}
	t.routed.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return proxy.Dial(ctx, ctx.Value(routeKey{}).(*verdict.Route))
	}
	t.forwarded.Proxy = http.ProxyURL(guard.via.URL)
	t.forwarded.DialContext = nil // The operator chose the proxy, so its address is not screened.
	return t
}

func (t *viaTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	origin := weburl.Parse(req.URL.String())
	route := t.guard.route(origin.Target)
	switch {
	case route.Denied(): // The policy has changed since the client library asked.
		return nil, &client.Denial{Verdict: client.Verdict{Host: route.Host, Port: route.Port, Reason: route.Reason}}
	case route.Via != nil && origin.Scheme == "http":
		return t.forward(req)
	default:
		return t.routed.RoundTrip(req.WithContext(context.WithValue(req.Context(), routeKey{}, route)))
	}
}

// forward withholds an error page if the proxy was sent credentials. It may be the proxy's own, and Squid's quote the request.
func (t *viaTransport) forward(req *http.Request) (*http.Response, error) {
	resp, err := t.forwarded.RoundTrip(req)
	if err != nil || resp.StatusCode < http.StatusBadRequest || t.guard.via.URL.User == nil {
		return resp, err
	}
	_ = resp.Body.Close()
	resp.Header = http.Header{"Content-Type": {"text/plain"}}
	resp.Body = io.NopCloser(strings.NewReader("The error page is withheld, since it could quote the credentials of the proxy."))
	return resp, nil
}
