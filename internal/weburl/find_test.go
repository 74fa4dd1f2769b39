package weburl

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func find(text string) []Origin {
	var f Finder
	f.Scan([]byte(text))
	return f.Origins
}

var texts = map[string]string{
	// Prose must not change a host.
	"https://a.example\nThanks a lot":                                 "a.example:443",
	"请看https://a.example/。谢谢":                                         "a.example:443",
	`{"url":"https://a.example/","email":"bob@corp.example"}`:         "a.example:443",
	"https://a.example:%d/x":                                          "a.example:443",
	"see https://a.example.":                                          "a.example:443",
	"https://a.example, or HTTP://B.example:81!":                      "a.example:443 b.example:81",
	"(https://a.example) and https://a.example/x":                     "a.example:443",
	"[https://a.example](https://b.example)":                          "a.example:443 b.example:443",
	`<a href="https://a.example">http://b.example</a>`:                "a.example:443 b.example:80",
	"**https://a.example**: `http://[::1]:8080`":                      "a.example:443 [::1]:8080",
	"“https://a.example”, https://b.example’s page":                   "a.example:443 b.example:443",
	"请看https://a.example，谢谢":                                          "a.example:443",
	"https://a.example\nhttps://b.example":                            "a.example:443 b.example:443",
	"https://a.example,https://b.example":                             "a.example:443 b.example:443",
	"at https://a.example,report.pdf":                                 "a.example:443",
	"https://a.example is down: try later":                            "a.example:443",
	"git+https://user:p(a)ss!@a.example/x":                            "a.example:443",
	"use http:// or https://..., as https://<host>/x":                 "",
	"HTTP: a protocol":                                                "",
	"file:///etc/hosts ftp://a.example a.example:80":                  "",
	"_https://a.example_, __https://b.example__.":                     "a.example:443 b.example:443",
	"git clone https://oauth2:${TOKEN}@a.example/r.git":               "a.example:443",
	"curl https://user:$TOKEN@a.example/ https://${U}:${P}@b.example": "a.example:443 b.example:443",
	`f("https://%s/x", "https://$HOST/", "https://${HOST}/")`:         "",
	`f("https://a.example:%d/x", "https://u:%s@b.example")`:           "a.example:443 b.example:443",
	`{"u":"https://a.example","o":{"http:":[1]}}`:                     "a.example:443",
	"see https://a.example[1] https://a.example/{a,b}/[1-9]":          "a.example:443",

	// curl expands globs.
	"curl {http://a.example,x}.evil.example": "unparseable_url",
	"curl 'http://{10.0.0.5}/'":              "unparseable_url",
	"curl http://{10.0.0.5,10.0.0.6}/":       "unparseable_url",
	"curl http://{localhost}/":               "unparseable_url",
	"curl http://a.example{,.evil.example}":  "unparseable_url",
	"curl http://a.example:{80,22}/":         "unparseable_url",
	"curl http://a.example[a-z]/":            "unparseable_url",
	"curl http://u@10.0.0.[1-9:2]/":          "unparseable_url",
	"curl http://[1-9]0.0.0.5/":              "unparseable_url",
	"curl http://a.example!{/,@}10.0.0.5/":   "unparseable_url",
	"curl http://${x,@}10.0.0.5/":            "unparseable_url",
	"curl http{,s}://10.0.0.5/":              "unparseable_url",

	// Nor may a host hide.
	"[x](http:10.0.0.5)": "10.0.0.5:80",
	`<img src="http:10.0.0.5/x"><img src=HTTPS:\\10.0.0.6>`:  "10.0.0.5:80 10.0.0.6:443",
	"go http:a.example,http:10.0.0.5":                        "a.example:80 10.0.0.5:80",
	`<img src="http://a.example @10.0.0.5/">`:                "10.0.0.5:80 a.example:80",
	"<img src='http:\n//10.0.0.5/'>":                         "10.0.0.5:80?",
	"go http://10.0.0.5:$X@a.example":                        "10.0.0.5:80 a.example:80",
	"go http://u:$X@10.0.0.5)@a.example":                     "10.0.0.5:80 a.example:80",
	"go http://10.0.0.5%s http://a.example%d0%b0":            "10.0.0.5:80 a.xn--example-8fg:80",
	"go https://a.example_ _https://b.example_/":             "a.example_:443 b.example_:443",
	`{"url":"https://a.example","email":"bob@corp.example"}`: "a.example:443 corp.example:443",
	"https://a.example/?next=http://10.0.0.5":                "a.example:443 10.0.0.5:80",
	`{"u":"http:\/\/10.0.0.5\/"}`:                            "10.0.0.5:80",
	"curl http:/10.0.0.5 http:////10.0.0.6":                  "10.0.0.5:80 10.0.0.6:80",
	"go http://a.example@10.0.0.5":                           "10.0.0.5:80",
	`go http://a.example"@10.0.0.5/`:                         "a.example:80 10.0.0.5:80",
	`go http://10.0.0.5\@a.example/`:                         "10.0.0.5:80 a.example:80",
	"[x](http://u:p@10.0.0.5)@a.example":                     "10.0.0.5:80 a.example:80",
	"go http://a.example。evil.example":                       "a.example.evil.example:80",
	"go http://a.example\u200b.evil.example":                 "a.example.evil.example:80",
	"go http://a.example’.evil.example":                      "a.example:80 a.xn--example-e36c.evil.example:80",
	"go http://%31%30.0.0.5/":                                "10.0.0.5:80?",
	"go http://a.example:port/":                              "unparseable_url",
	"go http://[fe80::1%25eth0]/":                            "unparseable_url",
	"http://a.example @10.0.0.5/":                            "a.example:80 10.0.0.5:80",
	"http://a.example\n.evil.example/":                       "a.example:80 a.example.evil.example:80?",
	"http://a.example,.evil.example/":                        "a.example:80 domain_not_allowed",
	"\x01ht\ttp:\\\\10.0.0.5":                                "10.0.0.5:80?",
	"http://a.example’":                                      "a.example:80 a.xn--example-e36c:80",
	"http:10.0.0.5":                                          "10.0.0.5:80 10.0.0.5:80?",
	"http://a.example\n@10.0.0.5\\ and more text":            "a.example:80 10.0.0.5:80",
}

func TestScan(t *testing.T) {
	for text, want := range texts {
		var got []string
		for _, o := range find(text) {
			got = append(got, describe(o))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestLongProseAfterAURLIsNoLongURL(t *testing.T) {
	for _, filler := range []string{" word", "，字", " bob@b.example says"} {
		if got := find("https://a.example " + strings.Repeat(filler, MaxHead)); len(got) != 1 || describe(got[0]) != "a.example:443" {
			t.Errorf("%q: got %+v", filler, got)
		}
	}
}

func TestTooManySpellingsAreRefused(t *testing.T) {
	var text strings.Builder
	for i := 0; text.Len() < 2*MaxSpelled; i++ {
		fmt.Fprintf(&text, " http://h%d.example", i)
	}
	if got := find(text.String()); got[len(got)-1].Refusal != verdict.InputTooLarge {
		t.Errorf("the last of %d origins is %+v", len(got), got[len(got)-1])
	}
}

func TestAWordIsNotReadAgainWithoutBound(t *testing.T) {
	if got := find("go " + strings.Repeat("http:,", 100_000)); len(got) != 1 || got[0].Refusal != verdict.InputTooLarge {
		t.Errorf("got %+v", got)
	}
}

func TestAURLIsFoundAmongAnyWords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		url := rapid.StringMatching(`[hH]ttp[sS]?://([a-z!,]{1,4}(:[a-z)]{0,4})?@)?([a-z]{1,5}\.example|10\.0\.0\.5|\[::1\])(:8[0-9])?(/[a-z@:]{0,5})?`).Draw(t, "url")
		text := rapid.String().Draw(t, "before") + url + rapid.StringMatching(`[)"'>,.]{0,2}[ \n]`).Draw(t, "gap") + rapid.String().Draw(t, "after")
		if !slices.Contains(find(text), Parse(url)) {
			t.Fatalf("%q: got %+v, want %+v", text, find(text), Parse(url))
		}
	})
}

// Whatever host a browser would reach, given the text as a URL, must be reported or the text refused.
func FuzzScan(f *testing.F) {
	for text := range texts {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, want := find(text), Parse(text)
		if want.Refusal != "" || signedNumber.MatchString(text) {
			return
		}
		if name := want.Target.Name(); strings.HasSuffix(name, "http") || strings.HasSuffix(name, "https") {
			return // a list of URLs
		}
		if !slices.ContainsFunc(found, func(o Origin) bool { return o.Refusal != "" || o.Target == want.Target }) {
			t.Fatalf("%q leads to %v, but got %+v", text, want.Target, found)
		}
	})
}
