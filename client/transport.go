package client

import (
	"net/http"
	"net/url"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dnsguard/dnsguard/internal/weburl"
)

const (
	// recheckAfter is how long an allowed origin takes requests before the guard is asked
	// again. It keeps a change of policy from taking as long as a second to bind.
	recheckAfter = 500 * time.Millisecond
	// maxRecent bounds the cache of allowed origins. A miss costs a query.
	maxRecent = 1024
	// maxHeaders is Chrome's limit. With Go's 10 MiB, the cookies of a few redirects could fill the memory.
	maxHeaders = 256 << 10
)

// Transport returns a new [http.RoundTripper] with a connection pool of its own. It checks
// each request, connects through [Guard.DialContext] and never uses a proxy. The URL's host
// stays in the Host header, in SNI and in the check of the certificate.
func (g *Guard) Transport() http.RoundTripper { return g.newTransport() }

type transport struct {
	guard        *Guard
	pool         *http.Transport
	next         http.RoundTripper // the pool, or what a Backend puts in its place
	allowedUntil *lru.Cache[site, time.Time]
}

// site is the part of a URL that picks a pooled connection.
type site struct{ scheme, host string }

func (g *Guard) newTransport() *transport {
	allowedUntil, _ := lru.New[site, time.Time](maxRecent) // It fails only for a size below 1.
	t := &transport{
		guard:        g,
		allowedUntil: allowedUntil,
		pool: &http.Transport{
			DialContext:            g.DialContext,
			TLSClientConfig:        g.opts.TLSConfig.Clone(),
			ForceAttemptHTTP2:      true,
			MaxResponseHeaderBytes: maxHeaders,
			// A gateway sends most of its requests to a few hosts.
			MaxIdleConnsPerHost: 32,
			// The rest are the values of http.DefaultTransport.
			MaxIdleConns:          100,
			IdleConnTimeout:       90 * time.Second,
			TLSHandshakeTimeout:   10 * time.Second,
			ExpectContinueTimeout: time.Second,
		},
	}
	t.next = t.pool
	if g.opts.Backend != nil {
		t.next = g.opts.Backend.Transport(t.pool)
	}
	return t
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := t.admit(req); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}
	return t.next.RoundTrip(req)
}

// admit checks a request that may ride on a pooled connection, and so never reach the dialer.
func (t *transport) admit(req *http.Request) error {
	key, now := site{req.URL.Scheme, req.URL.Host}, time.Now()
	until, _ := t.allowedUntil.Get(key)
	if now.Before(until) {
		return nil
	}
	if _, err := t.guard.check(req.Context(), originOf(req.URL)); err != nil {
		return err
	}
	t.allowedUntil.Add(key, now.Add(recheckAfter))
	return nil
}

// originOf reads only the fields that net/http connects by.
func originOf(u *url.URL) weburl.Origin {
	return weburl.Parse((&url.URL{Scheme: u.Scheme, Host: u.Host}).String())
}

// CloseIdleConnections serves [http.Client.CloseIdleConnections].
func (t *transport) CloseIdleConnections() { t.pool.CloseIdleConnections() }
