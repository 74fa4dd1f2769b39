package weburl

import (
	"net/url"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const resolveBase = "https://a.example/dir/page?old"

func TestResolve(t *testing.T) {
	for ref, want := range map[string]string{
		"b c?d e#f":                      "https://a.example/dir/b%20c?d%20e",
		" ../50%off?5% ":                 "https://a.example/50%25off?5%",
		"?p=x.git;a=commit":              "https://a.example/dir/page?p=x.git;a=commit",
		"/caf\xe9":                       "https://a.example/caf%E9",
		`\\B.example`:                    "https://b.example/",
		"/?" + strings.Repeat("a", 5000): "https://a.example/?" + strings.Repeat("a", 5000),
	} {
		if got, origin := Resolve(resolveBase, ref); got != want {
			t.Errorf("%q: got %q, %+v", ref, got, origin)
		}
	}
	for ref, want := range map[string]verdict.Reason{
		"ftp://b.example/":                  verdict.SchemeBlocked,
		"//b.example:port/":                 verdict.UnparseableURL,
		"//" + strings.Repeat("a", MaxHead): verdict.InputTooLarge,
		"/?" + strings.Repeat("a", MaxURL):  verdict.InputTooLarge,
		`https://b.example\@c.example/`:     "", // disputed
		"https:b.example":                   "",
	} {
		if got, origin := Resolve(resolveBase, ref); got != "" || origin.Refusal != want || origin.Disputed != (want == "") {
			t.Errorf("%.50q: got %q, %+v", ref, got, origin)
		}
	}
}

// Either there is no URL and the origin can never be allowed, or net/http would connect to that origin.
func FuzzResolve(f *testing.F) {
	for _, ref := range []string{"/a b", "//u:p@b.example:8/", `/\0x7f.1`, "h\ttp://b.example", "//[::1]/%"} {
		f.Add(ref)
	}
	f.Fuzz(func(t *testing.T, ref string) {
		got, origin := Resolve(resolveBase, ref)
		if (got == "") != (origin.Refusal != "" || origin.Disputed) {
			t.Fatalf("%q: got %q, %+v", ref, got, origin)
		}
		if u, err := url.Parse(got); got != "" && (err != nil || Parse(u.Scheme+"://"+u.Host) != origin) {
			t.Errorf("%q: got %q, %+v, %v", ref, got, origin, err)
		}
	})
}
