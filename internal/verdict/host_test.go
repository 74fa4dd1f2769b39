package verdict

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var longestHost = strings.Repeat(strings.Repeat("a", MaxLabelLen)+".", 3) + strings.Repeat("b", 61)

func TestParseHost(t *testing.T) {
	for input, want := range map[string]Host{
		"API.Example.com.":   "api.example.com",
		"_sip._tcp.example":  "_sip._tcp.example",
		"r3---sn.example":    "r3---sn.example",
		"BÜCHER.example":     "xn--bcher-kva.example",
		"_x.bücher.example":  "_x.xn--bcher-kva.example",
		"faß.example":        "xn--fa-hia.example",
		"evil。example。":      "evil.example",
		"ev\u00adil.ｅxample": "evil.example",
		longestHost + ".":    Host(longestHost),
	} {
		if got, err := ParseHost(input); err != nil || got != want {
			t.Errorf("ParseHost(%q) = %q, %v; want %q", input, got, err, want)
		}
	}
}

func TestParseHostRefuses(t *testing.T) {
	for _, input := range []string{
		"", ".", ".a", "a..", "a..b", "a b", "a\x00b", `a\.b`, "*.a", "a:80", "a\xff", "a／b", "\u00ad",
		strings.Repeat("a", MaxLabelLen+1), longestHost + "b", strings.Repeat("ü", 100_000),
	} {
		if got, err := ParseHost(input); !errors.Is(err, ErrBadHost) {
			t.Errorf("ParseHost(%.80q) = %q, %v; want ErrBadHost", input, got, err)
		}
	}
}

func TestUnderMeansAnAncestor(t *testing.T) {
	names := rapid.StringMatching(`[ab]{1,2}(\.[ab]{1,2}){0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		host, other := Host(names.Draw(t, "host")), Host(names.Draw(t, "other"))
		want := false
		for above := host.Parent(); above != ""; above = above.Parent() {
			want = want || above == other
		}
		if host.Under(other) != want {
			t.Fatalf("%s under %s: want %v", host, other, want)
		}
	})
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"Example.com.", "bücher。example", "xn--a.ü"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		host, err := ParseHost(input)
		if err != nil {
			return
		}
		if again, err := ParseHost(strings.ToUpper(string(host)) + "."); !IsHost(string(host)) || err != nil || again != host {
			t.Fatalf("%q gives %q, and that gives %q, %v", input, host, again, err)
		}
	})
}
