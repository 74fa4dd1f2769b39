package weburl

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	whatwg "github.com/nlnwa/whatwg-url/url"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func describe(o Origin) string {
	switch {
	case o.Refusal != "":
		return string(o.Refusal)
	case o.Disputed:
		return o.Target.String() + "?"
	default:
		return o.Target.String()
	}
}

// A question mark means that net/url disagrees.
var origins = map[string]string{
	"https://example.com":                  "example.com:443",
	" \tHTTP://User:Pw@Example.COM.:81/\n": "example.com:81",
	"http://example.com:/100%?a#b":         "example.com:80",
	"http://example.com?@127.0.0.1":        "example.com:80",
	"http://example.com#@127.0.0.1":        "example.com:80",
	"http://bücher。example/":               "xn--bcher-kva.example:80",
	"http://my_host.example/":              "my_host.example:80",
	"http://a@b@10.0.0.5/":                 "10.0.0.5:80",
	"http://[::ffff:10.0.0.5]/":            "[::ffff:10.0.0.5]:80",
	"http://0x7f000001/":                   "127.0.0.1:80?",
	"http://010.0.0.1/":                    "8.0.0.1:80?",
	`http://127.0.0.1\@example.com/`:       "127.0.0.1:80?",
	`http://example.com\@127.0.0.1/`:       "example.com:80?",
	"http:example.com":                     "example.com:80?",
	"http:/\t/\\/example.com/":             "example.com:80?",
	"ht\ntp://exam\tple.com/":              "example.com:80?",
	"http://%65xample.com/":                "example.com:80?",
	"ftp://example.com/":                   "scheme_blocked",
	"file:///etc/passwd":                   "scheme_blocked",
	"javascript:alert(1)":                  "scheme_blocked",
	"http://a..b/":                         "domain_not_allowed",
	"http://a$b.example/":                  "domain_not_allowed",
	"":                                     "unparseable_url",
	"example.com/a":                        "unparseable_url",
	"http://":                              "unparseable_url",
	"http://example.com /a":                "unparseable_url",
	"http://example.com:0/":                "unparseable_url",
	"http://example.com:65536/":            "unparseable_url",
	"http://example.com:port/":             "unparseable_url",
	"http://[fe80::1%25eth0]/":             "unparseable_url",
	"http://1.2.3.4.5/":                    "unparseable_url",

	"http://example.com/" + strings.Repeat("a", 2*MaxHead):    "example.com:80",
	"http://" + strings.Repeat("a", MaxHead) + "@example.com": "input_too_large",
}

func TestParse(t *testing.T) {
	for raw, want := range origins {
		if got := describe(Parse(raw)); got != want {
			t.Errorf("Parse(%.60q) = %s, want %s", raw, got, want)
		}
	}
}

// signedNumber matches where the library is no oracle: unlike browsers, it takes "-0" for an address.
var signedNumber = regexp.MustCompile(`[-+]\s*[0-9]|0[xX][-+]`)

// Parse reads only the head of a URL, and plain ones without the library. Neither may change the result.
func FuzzParse(f *testing.F) {
	for raw := range origins {
		f.Add(raw[:min(len(raw), 100)])
	}
	f.Fuzz(func(t *testing.T, raw string) {
		got := Parse(raw)
		if got.Refusal != "" || signedNumber.MatchString(raw) {
			return
		}
		if slow := parseAny(head(trimBlank(raw))); slow != got {
			t.Fatalf("%q: got %+v, but the long way %+v", raw, got, slow)
		}
		browser, err := whatwg.Parse(raw)
		if err != nil {
			t.Fatalf("%q: got %+v, but a browser says %v", raw, got, err)
		}
		hosts := []string{browser.Hostname()}
		if u, err := url.Parse(raw); err == nil && !got.Disputed {
			hosts = append(hosts, u.Hostname())
		}
		for _, host := range hosts {
			if want, _ := verdict.ParseTarget(host); want.Name() != got.Target.Name() {
				t.Fatalf("%q: got %+v, but a parser reads %q", raw, got, host)
			}
		}
	})
}
