package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func readList(deny bool, text string) (*List, error) {
	return ListFile{"list", deny}.Read(strings.NewReader(text), 0)
}

func denyListProfile(list *List) *Profile {
	file := ListFile{"list", true}
	spec := new(Spec)
	spec.Top.Lists = []ListUse{{ListFile: file}}
	spec.Top.AddLiteral(netip.MustParsePrefix("8.0.0.0/8"), nil, verdict.Origin{})
	return Compile(spec, map[ListFile]*List{file: list}).Profiles[0]
}

func TestDenyListRules(t *testing.T) {
	const whole, below = "ads.test x.ads.test x.y.ads.test", "x.ads.test x.y.ads.test"
	for text, want := range map[string]string{
		"ads.test":                         whole,
		"\ufeff  ADS.Test.\t# why\r\n\r\n": whole,
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("ads.test\r\n")): whole,
		"# one\n\ufeff# two\nads.test\u00a0": whole,
		"bücher.test":                        "xn--bcher-kva.test",
		"zip":                                "files.zip",
		"*.zip":                              "files.zip",
		"*.ads.test":                         whole,
		"! Title\n*.ads.test":                whole,
		".ads.test":                          whole,
		"**.ads.test":                        below,
		"! Title\n**.ads.test":               below,
		"0.0.0.0\tother.test ads.test #x":    whole,
		"0.0.0.0 *.ads.test":                 whole,
		":: ads.test":                        whole,
		"[Adblock Plus 2.0]\n! Title\n||ads.test^": whole,
		"! Title\nads.test":                        whole,
		"||ads.test^|":                             whole,
		"||ADS.test|":                              whole,
		"||ads.test":                               whole,
		"ads.test^":                                whole,
		"|ads.test^":                               whole,
		"://ads.test^":                             whole,
		"|https://ads.test^":                       whole,
		"||ads.test^$important":                    whole,
		"||ads.test^$all":                          whole,
		"||ads.test$all":                           whole,
		"||ads.test^$document":                     whole,
		"||ads.test^$doc,popup,reason=malicious":   whole,
		"||ads.test^$dnsrewrite=NXDOMAIN;;":        whole,
		"||ads.test^\n@@||x.ads.test^\n||ads.test^$badfilter": whole,
		"||zip^":        "files.zip",
		"||*.ads.test^": below,
		".ads.test^":    below,
		"||ads.test^$denyallow=y.ads.test|other.test":   "ads.test x.ads.test",
		"||ads.test^$denyallow=y.ads.test\n||ads.test^": whole,
		"||*.ads.test^$denyallow=x.ads.test":            "x.y.ads.test",
	} {
		list, err := readList(true, text)
		if err != nil {
			t.Errorf("%q: %v", text, err)
			continue
		}
		var denied []string
		for _, host := range strings.Fields(whole + " bads.test ads.test.example files.zip xn--bcher-kva.test") {
			if denyListProfile(list).Denies(verdict.Host(host), new(verdict.Rule)) {
				denied = append(denied, host)
			}
		}
		if got := strings.Join(denied, " "); got != want {
			t.Errorf("%q denies %q, want %q", text, got, want)
		}
	}
}

func TestDenyListCountsWhatItSkips(t *testing.T) {
	for text, want := range map[string]Skipped{
		"":                     {},
		"# only\n\n# comments": {},
		"! Title\n; note\n127.0.0.1 localhost localhost.localdomain local\n255.255.255.255 broadcasthost\nfe80::1%lo0 localhost\n0.0.0.0 0.0.0.0":                                           {NoHost: 6},
		"192.168.1.5 printer\n::1 ip6-localhost ip6-loopback\nff02::1 ip6-allnodes\n0.0.0.0 localhost":                                                                                      {NoHost: 4},
		"ads.test##.banner\nads.test#@#.banner\nads.test#?#div:has(> a)\nads.test,b.test#$#body { x }":                                                                                      {NotForDNS: 4},
		"||ads.example.\n||ads.\n||ads\n||ad*.test^\n||ads.*^\n||ads.test/path\n/banner[0-9]+/\n|https://ads.test/|\n-ads.test^\n||10.0.0.\n||ads.test:8080^":                               {NotForDNS: 11},
		"||a.test^$third-party\n||a.test^$script\n||a.test^$popup\n||a.test^$all,domain=b.test\n||a.test^$client=pc\n||a.test^$dnstype=AAAA\n||a.test^$dnsrewrite=1.2.3.4\n*$denyallow=com": {NotForDNS: 8},
		"! list\n-banner-\n&ad_type=\n.com/ads/\nads\n.ads.js\nads.example.":                                                                                                                {NoHost: 1, NotForDNS: 6},
		"@@||ads.test^\n||ads.test^$badfilter": {Exceptions: 2},
	} {
		if list, err := readList(true, text); err != nil || list.Skipped != want || list.Len() != 0 {
			t.Errorf("%q: got %+v, %v; want %+v and no rule", text, list, err, want)
		}
	}
}

func TestAddressesInADenyList(t *testing.T) {
	p := denyListProfile(must(readList(true, "; DROP\n8.8.8.8\n8.9.0.0/16 ; SBL1\n2606:2800::/32 # why\n||8.8.4.4^\n[2607::1]\n9.9.9.9\t7\n9.8.0.0/16 12 # why\n0.0.0.0 9.9.9.8")))
	for addr, want := range map[string]string{
		"8.8.8.8": "deny_cidr 8.8.8.8/32 (list:2)", "8.9.1.1": "deny_cidr 8.9.0.0/16 (list:3)", "2606:2800::1": "deny_cidr 2606:2800::/32 (list:4)",
		"8.8.4.4": "deny_cidr 8.8.4.4/32 (list:5)", "2607::1": "deny_cidr 2607::1/128 (list:6)", "64:ff9b::808:808": "deny_cidr 8.8.8.8/32 (list:2)", "8.8.8.9": "",
		"9.9.9.9": "deny_cidr 9.9.9.9/32 (list:7)", "9.8.1.1": "deny_cidr 9.8.0.0/16 (list:8)", "9.9.9.8": "deny_cidr 9.9.9.8/32 (list:9)",
	} {
		var s Screening
		p.Screen("a.test", netip.MustParseAddr(addr), &s)
		if s.Rule.String() != want || (s.Reason == verdict.DeniedIPRange) != (want != "") {
			t.Errorf("%s: got %q by %q, want %q", addr, s.Reason, s.Rule, want)
		}
	}
	var spans []string
	for _, span := range p.Literals() {
		if span.First.Is4() {
			spans = append(spans, span.First.String()+"-"+span.Last.String())
		}
	}
	if got, want := strings.Join(spans, " "), "8.0.0.0-8.8.4.3 8.8.4.5-8.8.8.7 8.8.8.9-8.8.255.255 8.10.0.0-8.255.255.255"; got != want {
		t.Errorf("the fence would open %s, want %s", got, want)
	}
}

func TestOneBadLineForEachFullThousand(t *testing.T) {
	for _, c := range []struct {
		deny       bool
		lines, bad int
		loads      bool
	}{{true, 999, 1, false}, {true, 1000, 1, true}, {true, 1999, 2, false}, {true, 2000, 2, true}, {true, 50_000, 51, false}, {false, 50_000, 1, false}} {
		text := strings.Repeat("102.204..15\n", c.bad) + strings.Repeat("a.test\n# comments do not count\n", c.lines-c.bad)
		list, err := readList(c.deny, text)
		switch {
		case (err == nil) != c.loads:
			t.Errorf("%+v: %v", c, err)
		case err == nil && (len(list.Typos) != c.bad || list.Typos[0].At.Line != 1 || !strings.Contains(list.Typos[0].Text, "102.204..15")):
			t.Errorf("%+v: named %v", c, list.Typos)
		}
	}
}

func TestSlipsInPublishedFormsAreNamedAndTheRestLoads(t *testing.T) {
	for _, slip := range []string{
		"0.0.0.0 a..test", "0.0.0.0 a.test,b.test", "127.0.0.1 https://a.test/", "0.0.0.0 atest", "0.0.0.0 7", "0.0.0.0 8.8.8", "0.0.0.0 a..test last.test",
		"8.8.8.8 scanner", "008.008.008.010", "203.0.113.256", "8.8.8", "8.8.8.8/24", "||a..test^", "||203.0.113.256^", "! Title\n203.0.113.256", "! Title\n0.0.0 a.test",
	} {
		list, err := readList(true, slip+"\n0.0.0.0 last.test ; from github.com")
		if err != nil || list.Len() != 1 || len(list.Typos) != 1 || list.Typos[0].At.Line != 1+strings.Count(slip, "\n") {
			t.Errorf("%q: got %+v, %v", slip, list, err)
		}
	}
	const many = 2 * MaxRules / linesPerTypo
	list, err := readList(true, strings.Repeat("0.0.0.0 a..test\n", many)+"0.0.0.0 last.test")
	if err != nil || list.Len() != 1 || list.Skipped.Bad != many {
		t.Errorf("the rule after many slips is lost: %v", err)
	}
}

func TestAListsRuleIsQuotedWithItsReach(t *testing.T) {
	for text, want := range map[string]string{
		"*.a.test": "a.test", "**.a.test": "**.a.test", "||*.a.test^": "**.a.test", "||*.a.test^$denyallow=y.a.test": "**.a.test",
	} {
		var rule verdict.Rule
		if !must(readList(true, text)).Deny.match("x.a.test", &rule) || rule.Pattern != want {
			t.Errorf("%q: got %v, want %s", text, rule, want)
		}
	}
}

func TestAListCountsOnceAndOnlyWhereItIsUsed(t *testing.T) {
	file := ListFile{"list", true}
	lists := map[ListFile]*List{file: must(readList(true, "a.test\nb.test"))}
	spec := &Spec{Top: Group{Lists: []ListUse{{ListFile: file}}}}
	if shared, unused := CountRules(Compile(spec, lists), Compile(spec, lists)), Compile(new(Spec), lists).Len(); shared != 2 || unused != 0 {
		t.Errorf("got %d rules for two guards that share the list, and %d for one without it", shared, unused)
	}
}

func TestAnAllowListErrorNamesEveryBadLine(t *testing.T) {
	_, err := readList(false, strings.Repeat("good.test\nhttps://bad.test/\n", 30))
	for line := 2; line <= 60; line += 2 {
		if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("list:%d: ", line)) {
			t.Fatalf("line %d is not named in: %v", line, err)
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
		{true, "Forbidden", "did its download fail?"},
		{true, "# from the mirror\nerror\n", "did its download fail?"},
		{true, "; a zone\n$TTL 30\n@ IN SOA localhost. root.localhost. 1 1 1 1 1\n  IN NS localhost.\nbad.test CNAME .", "RPZ"},
		{true, "*.bad.test 300 IN CNAME .", "RPZ"},
		{true, "server:\nlocal-zone: \"bad.test.\" always_nxdomain", `list:1: "server:" is Unbound`},
		{true, `local-data: "bad.test A 0.0.0.0"`, "Unbound"},
		{true, `zone "bad.test" { type master; };`, "BIND"},
		{true, "8.8.8.8/24", "write 8.8.8.0/24"},
		{true, "203.0.113.256", `list:1: "203.0.113.256" is neither a name nor an address`},
		{true, "8.8.8.0\t8.8.8.255\t24\t3049", "not read as a range"},
		{true, "0.0.0.0 a..test", "list:1: "},
		{false, "@gihtub", "@github"},
		{false, "@github:22", "brings its own"},
		{false, "@@||a.test^", "Adblock syntax"},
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
	for _, seed := range []string{"a.test\n*.b.test:22", "0.0.0.0 a.test", "! x\n||a.test^$denyallow=b.a.test\nb##c", "@github\n8.8.8.0/24 ; x", "\xff\xfea\x00", "**.é.test.:1-2"} {
		f.Add(seed, true)
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, text string, deny bool) {
		list, err := readList(deny, text)
		if err != nil {
			if strings.ContainsAny(err.Error(), "\x1b\r\x00") {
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

func TestAnyMixOfAdblockPiecesDeniesOnlyWhatItNames(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Fields("| || ^ $ * . , = / :// @@ ! ; # [ ] - ads test ads.test 8.8.8.8 :: denyallow= important all"))
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			line := strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "pieces"), "")
			list, err := readList(true, "! Title\nfirst.example\n"+line)
			if err != nil {
				t.Fatalf("%q: %v", line, err)
			}
			if p := denyListProfile(list); !allows(p, "other.example", 0) || screen(p, "other.example", "9.9.9.9") != "" {
				t.Fatalf("%q denies what it does not name", line)
			}
		}
	})
}
