package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"

	whatwg "github.com/nlnwa/whatwg-url/url"
	"golang.org/x/sync/semaphore"

	"github.com/dnsguard/dnsguard/client"
)

const (
	// maxURL is well above the 8 KiB that web servers commonly take.
	maxURL = 64 << 10
	// fetchAtOnce bounds the memory that pages hold. Further calls wait their turn.
	fetchAtOnce = 16
)

// browserURLs spells a URL as a browser sends it, and escapes a stray '%', which net/url rejects.
var browserURLs = whatwg.NewParser(whatwg.WithPercentEncodeSinglePercentSign())

var errLongURL = failure(fmt.Sprintf("the URL is longer than %d bytes", maxURL))

type page struct {
	url    string // after redirects
	status int
	text   string
}

type fetcher struct {
	config
	guard *client.Guard
	web   *http.Client
	slots *semaphore.Weighted
}

func newFetcher(guard *client.Guard, c config) *fetcher {
	return &fetcher{c, guard, guard.HTTPClient(), semaphore.NewWeighted(fetchAtOnce)}
}

func (f *fetcher) fetch(ctx context.Context, rawURL string, raw bool) (page, error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	req, err := f.newRequest(ctx, rawURL)
	if err != nil {
		return page{}, err
	}
	if err := f.slots.Acquire(ctx, 1); err != nil {
		return page{}, err
	}
	defer f.slots.Release(1)
	return f.load(req, raw)
}

// newRequest checks the URL as it was written, since respelling it would hide that parsers disagree on it.
func (f *fetcher) newRequest(ctx context.Context, rawURL string) (*http.Request, error) {
	if len(rawURL) > maxURL {
		return nil, errLongURL
	}
	if _, err := f.guard.CheckURL(ctx, rawURL); err != nil {
		return nil, err
	}
	u, err := browserURLs.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.Href(true), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", f.userAgent)
	req.Header.Set("Accept", "*/*")
	return req, nil
}

func (f *fetcher) load(req *http.Request, raw bool) (page, error) {
	resp, err := f.web.Do(req)
	if err != nil {
		return page{}, err
	}
	defer resp.Body.Close()
	// net/http has undone gzip, the only encoding that it offers, so the limit binds the real size.
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, f.maxBytes))
	if err != nil {
		return page{}, err
	}
	final := *resp.Request.URL
	final.User = nil
	p := page{url: final.String(), status: resp.StatusCode}
	if len(p.url) > maxURL {
		return page{}, errLongURL
	}
	p.text, err = readable(req.Context(), body, resp.Header.Get("Content-Type"), p.url, raw)
	if err != nil && p.status != http.StatusOK {
		err = failure(fmt.Sprintf("%s (status %d)", asFailure(err), p.status))
	}
	return p, err
}

// failure is an error whose text may be shown to the agent.
type failure string

func (f failure) Error() string { return string(f) }

// asFailure says what went wrong in fixed words, because the errors of net and tls name addresses.
func asFailure(err error) failure {
	if f, ok := errors.AsType[failure](err); ok {
		return f
	}
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failure(fmt.Sprintf("the page is larger than %d bytes", limit.Limit))
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "the server's certificate is not valid for this host, or not trusted"
	}
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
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
