package client

import (
	"maps"
	"net/http"
	"slices"

	"github.com/dnsguard/dnsguard/internal/weburl"
)

// portableHeaders may follow a redirect to another origin. Any other could be a
// credential, as X-Api-Key is, or hold one, as the query in a Referer does.
var portableHeaders = []string{
	"Accept", "Accept-Encoding", "Accept-Language", "Cache-Control",
	"Content-Encoding", "Content-Language", "Content-Type", "Range", "User-Agent",
}

// HTTPClient returns a new client on a new [Guard.Transport]. It follows at most
// MaxRedirects redirects, checks each, and sends no credentials to another origin.
// Use [errors.As] to find the [*Denial] in its errors.
func (g *Guard) HTTPClient() *http.Client {
	return &http.Client{Transport: redirectTransport{g.newTransport()}, CheckRedirect: g.checkRedirect}
}

func (g *Guard) checkRedirect(req *http.Request, via []*http.Request) error {
	next := originOf(req.URL)
	if len(via) > g.opts.MaxRedirects {
		next.Refusal = TooManyRedirects
		_, err := g.check(req.Context(), next)
		return err
	}
	// net/http copies the first request's headers to each hop, so every hop counts.
	for _, earlier := range via {
		if !mayShareCredentials(originOf(earlier.URL), next) {
			maps.DeleteFunc(req.Header, func(name string, _ []string) bool {
				return !slices.Contains(portableHeaders, http.CanonicalHeaderKey(name))
			})
			break
		}
	}
	return nil
}

// mayShareCredentials holds within an origin, and for a host's usual step from http to https.
func mayShareCredentials(from, to weburl.Origin) bool {
	if from.Scheme == "http" && from.Target.Port == 80 && to.Scheme == "https" {
		from.Scheme, from.Target.Port = "https", 443
	}
	return from == to
}

// redirectTransport denies a redirect that net/url cannot read. The client would
// otherwise fail before its CheckRedirect, with no reason and no record.
type redirectTransport struct{ *transport }

func (t redirectTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.transport.RoundTrip(req)
	if err != nil || !isRedirect(resp.StatusCode) {
		return resp, err
	}
	location := resp.Header.Get("Location")
	if _, err := req.URL.Parse(location); err == nil {
		return resp, nil
	}
	_ = resp.Body.Close()
	next := weburl.Parse(location)
	next.Disputed = true
	_, err = t.guard.check(req.Context(), next)
	return nil, err
}

func isRedirect(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	default:
		return false
	}
}
