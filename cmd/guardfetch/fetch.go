package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"

	"golang.org/x/net/publicsuffix"
	"golang.org/x/sync/semaphore"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/weburl"
)

// These bound the memory that pages take. Further calls wait their turn.
const (
	fetchAtOnce = 16
	largeAtOnce = 3
	largePage   = 1 << 20
)

var errLongURL = failure(fmt.Sprintf("the URL is longer than %d bytes", weburl.MaxURL))

// form is what a caller wants of an HTML page.
type form uint8

const (
	formArticle form = iota
	formFull
	formRaw
)

type fetcher struct {
	*options
	guard        *client.Guard
	web          *http.Client
	slots, large *semaphore.Weighted
	converter    *converter
	cache        *pageCache
}

func newFetcher(guard *client.Guard, opts *options) *fetcher {
	return &fetcher{
		options: opts, guard: guard, web: guard.HTTPClient(),
		slots: semaphore.NewWeighted(fetchAtOnce), large: semaphore.NewWeighted(largeAtOnce),
		converter: newConverter(), cache: newPageCache(),
	}
}

// get returns a page, from the cache if the caller is reading on. It reports whether it was there.
func (f *fetcher) get(ctx context.Context, key pageKey, readingOn bool) (p *page, cached bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	if len(key.url) > weburl.MaxURL {
		return nil, false, errLongURL
	}
	// The URL is judged as it was written, since respelling it would hide that parsers disagree on it.
	if _, err := f.guard.CheckURL(ctx, key.url); err != nil {
		return nil, false, err
	}
	key.url, _ = weburl.Resolve("", key.url)
	if key.url == "" {
		return nil, false, failure("the URL is not valid")
	}
	if readingOn {
		p = f.cache.get(key)
	}
	if p != nil {
		return p, true, f.checkRedirects(ctx, p)
	}
	p, err = f.fetch(ctx, key.url, key.form)
	if err == nil {
		f.cache.put(key, p)
	}
	return p, false, err
}

// checkRedirects judges again each host that a cached page came through.
func (f *fetcher) checkRedirects(ctx context.Context, p *page) error {
	for _, origin := range p.redirects {
		_, err := f.guard.CheckURL(ctx, origin)
		if denial, ok := errors.AsType[*client.Denial](err); ok {
			denial.Redirected = true
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *fetcher) fetch(ctx context.Context, url string, form form) (*page, error) {
	if err := f.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer f.slots.Release(1)
	resp, redirects, err := f.request(ctx, url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	final := *resp.Request.URL
	final.User = nil
	final.Fragment = ""
	p := &page{url: final.String(), status: resp.StatusCode, redirects: redirects}
	if len(p.url) > weburl.MaxURL {
		return nil, errLongURL
	}
	err = f.read(ctx, resp, form, p)
	if err != nil && p.status != http.StatusOK {
		err = failure(fmt.Sprintf("%s (status %d)", asFailure(err), p.status))
	}
	return p, err
}

// request follows redirects, with the cookies that they set, and returns the origins that they led to.
func (f *fetcher) request(ctx context.Context, url string) (resp *http.Response, redirects []string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("User-Agent", f.userAgent)
	req.Header.Set("Accept", "*/*")
	req.Header.Set("Accept-Encoding", "gzip")
	web := *f.web
	web.Jar, err = cookiejar.New(&cookiejar.Options{PublicSuffixList: publicsuffix.List})
	if err != nil {
		return nil, nil, err
	}
	web.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		redirects = append(redirects, next.URL.Scheme+"://"+next.URL.Host)
		return f.web.CheckRedirect(next, via)
	}
	resp, err = web.Do(req)
	return resp, redirects, err
}

// read fills in the text of p.
func (f *fetcher) read(ctx context.Context, resp *http.Response, form form, p *page) error {
	body, release, err := f.readBody(ctx, resp)
	if err != nil {
		return err
	}
	defer release()
	doc := document{Body: body, ContentType: resp.Header.Get("Content-Type"), URL: p.url}
	var c content
	if doc.isHTML() && form != formRaw {
		c, err = f.converter.convert(ctx, doc, form)
	} else {
		c, err = doc.decode()
	}
	p.setContent(c)
	return err
}
