// Package weburl reads where a URL leads, as browsers do, and finds URLs in text.
// It uses no network and holds no policy.
package weburl

import (
	"cmp"
	"net/netip"
	"net/url"
	"strings"

	whatwg "github.com/nlnwa/whatwg-url/url"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// MaxHead limits the part of a URL before its path. It leaves room for a long token as
// the password, and bounds the parser, whose time grows with the square of that part.
const MaxHead = 4096

// maxScheme is longer than any registered scheme. What is longer is not worth recording.
const maxScheme = 40

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// Origin is where a URL leads. It holds nothing of the URL's user, path or query.
type Origin struct {
	Scheme string
	Target verdict.Target
	// Refusal is set if there is no need to ask the guard.
	Refusal verdict.Reason
	// Disputed is set if net/url reads another host, or none.
	Disputed bool
}

// Parse reads the origin of a URL by the WHATWG URL Standard.
func Parse(raw string) Origin {
	head := head(trimBlank(raw))
	if len(head) > MaxHead {
		return Origin{Refusal: verdict.InputTooLarge}
	}
	if o, ok := parsePlain(head); ok {
		return o
	}
	return parseAny(head)
}

// parsePlain reads "https://example.com:8443", on which all parsers agree, without their cost.
func parsePlain(head string) (Origin, bool) {
	scheme, authority, _ := strings.Cut(head, "://")
	host, port, _ := strings.Cut(authority, ":")
	defaultPort, web := defaultPorts[scheme]
	if !web || !verdict.IsHost(host) || verdict.Host(host).Numeric() || strings.Contains(host, "xn--") {
		return Origin{}, false
	}
	number, err := verdict.ParsePort(cmp.Or(port, defaultPort))
	return Origin{Scheme: scheme, Target: verdict.Target{Host: verdict.Host(host), Port: number}}, err == nil
}

func parseAny(head string) Origin {
	// The slash keeps blanks at the end of the head from being trimmed as the end of the URL.
	u, err := whatwg.Parse(head + "/")
	if err != nil || len(u.Scheme()) > maxScheme {
		return Origin{Refusal: verdict.UnparseableURL}
	}
	o := Origin{Scheme: u.Scheme()}
	var badHost, badPort error
	o.Target, badHost = verdict.ParseTarget(u.Hostname())
	defaultPort, web := defaultPorts[o.Scheme]
	if !web {
		o.Refusal = verdict.SchemeBlocked
		return o
	}
	if badHost != nil {
		o.Refusal = verdict.DomainNotAllowed // as the guard says of such a name
		return o
	}
	if o.Target.Port, badPort = verdict.ParsePort(cmp.Or(u.Port(), defaultPort)); badPort != nil {
		return Origin{Refusal: verdict.UnparseableURL}
	}
	o.Disputed = !goAgrees(head, o.Target, defaultPort)
	return o
}

func goAgrees(head string, want verdict.Target, defaultPort string) bool {
	u, err := url.Parse(head)
	if err != nil {
		return false
	}
	var got verdict.Target
	// To Go, 127.1 is a name, so only netip may find an address here.
	if got.Addr, err = netip.ParseAddr(u.Hostname()); err != nil {
		got.Host, _ = verdict.ParseHost(u.Hostname())
	}
	got.Port, _ = verdict.ParsePort(cmp.Or(u.Port(), defaultPort))
	return got == want
}

// head returns raw up to its path, query or fragment. No parser takes a host from what follows.
func head[T string | []byte](raw T) T {
	i := 0
	for i < len(raw) && raw[i] != ':' {
		i++
	}
	for i++; i < len(raw) && (isSlash(raw[i]) || isDropped(raw[i])); {
		i++
	}
	for i < len(raw) && !startsPath(raw[i]) {
		i++
	}
	return raw[:min(i, len(raw))]
}

// trimBlank removes the spaces and control characters that browsers ignore around a URL.
func trimBlank[T string | []byte](s T) T {
	for len(s) > 0 && s[0] <= ' ' {
		s = s[1:]
	}
	for len(s) > 0 && s[len(s)-1] <= ' ' {
		s = s[:len(s)-1]
	}
	return s
}

func isSlash(c byte) bool    { return c == '/' || c == '\\' }
func startsPath(c byte) bool { return c == '/' || c == '?' || c == '#' }

// isDropped reports whether browsers ignore c anywhere in a URL.
func isDropped(c byte) bool { return c == '\t' || c == '\n' || c == '\r' }
