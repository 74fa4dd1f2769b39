package client

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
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
		return asRedirected(err)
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

// redirectTransport reads a redirect as a browser does. The client reads it with net/url, which
// sends a space as it is, and fails on a stray '%' before CheckRedirect can give a reason or a record.
type redirectTransport struct{ *transport }

func (t redirectTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.transport.RoundTrip(req)
	if err != nil && req.Response != nil {
		return nil, asRedirected(err)
	}
	if err != nil || !isRedirect(resp.StatusCode) {
		return resp, err
	}
	location := resp.Header.Get("Location")
	if location == "" {
		return resp, nil
	}
	next, origin := weburl.Resolve(req.URL.String(), location)
	if next == "" {
		_ = resp.Body.Close()
		_, err = t.guard.check(req.Context(), origin)
		return nil, asRedirected(err)
	}
	if !resolvesTo(req.URL, location, next) {
		resp.Header.Set("Location", next)
	}
	return resp, nil
}

// asRedirected marks the denial in err, if there is one.
func asRedirected(err error) error {
	if denial, ok := errors.AsType[*Denial](err); ok {
		denial.Redirected = true
	}
	return err
}

// resolvesTo reports whether net/url reads location as want, so that the caller may see the header as it came.
func resolvesTo(base *url.URL, location, want string) bool {
	u, err := base.Parse(location)
	if err != nil {
		return false
	}
	u.Fragment = ""
	return u.String() == want || u.String()+"/" == want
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
