package policy

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func readList(deny bool, text string) (*List, error) {
	return ListFile{"list", deny}.Read(strings.NewReader(text), 0)
}

func TestDenyListLines(t *testing.T) {
	for _, c := range []struct {
		text    string
		denied  verdict.Host // "" if the text yields no rule
		skipped int
	}{
		{"ads.test", "ads.test", 0},
		{"\ufeff  ADS.Test.\t# why\r\n\r\n", "x.ads.test", 0},
		{must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("ads.test\r\n")), "ads.test", 0},
		{"# one\n\ufeff# two\nads.test\u00a0", "ads.test", 0},
		{"bücher.test", "xn--bcher-kva.test", 0},
		{"*.ads.test", "x.y.ads.test", 0},
		{"zip", "files.zip", 0},
		{"0.0.0.0\tother.test ads.test #x", "ads.test", 0},
		{":: ads.test", "ads.test", 0},
		{"[Adblock Plus 2.0]\n! Title\n||ads.test^", "x.ads.test", 2},
		{"||ads.test^|", "ads.test", 0},
		{"127.0.0.1 localhost localhost.localdomain local\n255.255.255.255 broadcasthost\nfe80::1%lo0 localhost\nff02::1 ip6-allnodes\n0.0.0.0 0.0.0.0", "", 5},
		{"ads.test##.banner\nads.test#@#.banner\nads.test#?#div:has(> a)\nads.test,b.test#$#body { x }", "", 4},
		{"||ads.test^$third-party\n@@||ads.test^\n||ads.test/path\n||ad*.test^\n/banner[0-9]+/\n|https://ads.test|\n||ads.\n||10.0.0.5^\n10.0.0.5", "", 9},
		{"! list\n-banner-\n&ad_type=\n.com/ads/\nads", "", 5},
	} {
		list, err := readList(true, c.text)
		if err != nil {
			t.Errorf("%q: %v", c.text, err)
		} else if list.Skipped != c.skipped || (c.denied == "") != (list.Len() == 0) || c.denied != "" && !list.Deny.match(c.denied, new(verdict.Rule)) {
			t.Errorf("%q: %d rules, %d skipped", c.text, list.Len(), list.Skipped)
		}
	}
}

func TestEveryRuleOfALongDenyListKeepsItsFirstLine(t *testing.T) {
	const names = 1000
	var text strings.Builder
	for i := range names + 100 {
		fmt.Fprintf(&text, "n%d.test\n", i%names)
	}
	list := must(readList(true, text.String()))
	for i := range names {
		var rule verdict.Rule
		if !list.Deny.match(verdict.Host(fmt.Sprintf("n%d.test", i)), &rule) || rule.Line != i+1 || list.Len() != names {
			t.Fatalf("line %d: got %v among %d rules", i+1, rule, list.Len())
		}
	}
}

func TestBadLists(t *testing.T) {
	for _, c := range []struct {
		deny       bool
		text, want string
	}{
		{true, "a.test\n<!DOCTYPE html>", "list:2: "},
		{true, "404: Not Found", "more than one word"},
		{true, "https://ads.test/x", `write "ads.test"`},
		{true, "ads.test:443", "deny covers them all"},
		{true, "address=/a.test/0.0.0.0", "dnsmasq"},
		{true, "a.test,b.test", "comma"},
		{true, "# list\ra.test\rb.test", "carriage return"},
		{true, "a.test\n" + strings.Repeat("a", maxLineSize+1), "list:2: the line is longer"},
		{false, "||a.test^", "Adblock syntax"},
		{false, "a.test##.banner", "Adblock syntax"},
		{false, "0.0.0.0 a.test", "more than one word"},
		{false, "10.0.0.5", "allow_literal"},
		{false, "**.co.uk", "public suffix"},
	} {
		if _, err := readList(c.deny, c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzList(f *testing.F) {
	for _, seed := range []string{"a.test\n*.b.test:22", "0.0.0.0 a.test", "! x\n||a.test^\nb##c", "\xff\xfea\x00", "**.é.test.:1-2"} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, deny bool) {
		list, err := readList(deny, text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\n\x00") {
				t.Fatalf("the error is not plain text: %q", err)
			}
			return
		}
		for i := 0; !deny && i < list.Len(); i++ {
			rule := list.Allow.rules[i]
			if again, err := ParsePattern(rule.text); err != nil || again.String() != rule.text || again.Host != rule.host() {
				t.Fatalf("%q reads back as %v, %v", rule.text, again, err)
			}
		}
	})
}
