package weburl

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// MaxSpelled limits the bytes in all the different spellings of origins that one Finder
// parses. A long user name or Unicode label costs the parser milliseconds.
const MaxSpelled = 256 << 10

// A Finder collects the origins of the http and https URLs in texts. The zero value is ready.
//
// Where a URL ends depends on who reads it: in "[a](http://one)@two" Markdown sees the
// host one, and a program that splits at spaces sees two. A Finder reports every such reading.
type Finder struct {
	// Origins are in the order found, each once. Past a limit, one of them is refused as too large.
	Origins []Origin

	spellings map[string]spelling
	spelled   int // bytes in the keys of spellings, and in words read again
	reported  map[Origin]bool
	scratch   []byte
}

type spelling struct {
	origin   Origin
	reported bool
}

// certainty says how sure it is that some text is meant as a URL, and so which flaws count against it.
type certainty uint8

const (
	ifValid    certainty = iota // only if it names a host that could resolve
	ifParsable                  // only if a browser would take it
	certain
)

func (c certainty) excuses(refusal verdict.Reason) bool {
	return c == ifValid && refusal == verdict.DomainNotAllowed || c != certain && refusal == verdict.UnparseableURL
}

// Scan adds the URLs in text, in time linear in its length.
func (f *Finder) Scan(text []byte) {
	colon := bytes.IndexByte(text, ':')
	if colon < 0 {
		return
	}
	f.scanProse(text, colon)
	f.scanWhole(text)
}

// scanWhole reads all of text as one URL, as a tool does with its url argument. Read so,
// "http://one\n.two" and "http://one @two" do not end at the blank, and "http:two" needs no slash.
func (f *Finder) scanWhole(text []byte) {
	text = trimBlank(text)
	scheme := leadingScheme(text)
	if scheme == "" {
		return
	}
	whole := trimBlank(head(text))
	if bytes.IndexByte(whole, ' ') >= 0 {
		// A space may stand only in the user's name. That is left out, as it may be pages of prose.
		_, authority, _ := bytes.Cut(whole, []byte(":"))
		authority, _, _ = bytes.Cut(bytes.TrimLeft(authority, "/\\\t\n\r"), []byte(`\`))
		host := authority[bytes.LastIndexByte(authority, '@')+1:]
		if bytes.IndexByte(host, ' ') >= 0 {
			return
		}
		whole = f.spell(scheme, host)
	}
	// In a list of URLs, the next one's scheme is no part of this one's host.
	if before, ok := bytes.CutSuffix(whole, []byte(":")); ok && schemeBefore(before) != "" {
		return
	}
	trimmed := trimPunctuation(whole)
	f.add(trimmed, ifParsable)
	if len(trimmed) < len(whole) {
		f.add(whole, ifValid)
	}
}

// spell returns "scheme://host", which is valid until the next call.
func (f *Finder) spell(scheme string, host []byte) []byte {
	f.scratch = append(append(append(f.scratch[:0], scheme...), "://"...), host...)
	return f.scratch
}

func (f *Finder) addHost(scheme string, host []byte, c certainty) {
	for len(host) > 0 {
		r, size := utf8.DecodeLastRune(host)
		if r != ':' && !isDot(r) {
			f.add(f.spell(scheme, host), c)
			return
		}
		host = host[:len(host)-size]
	}
}

func (f *Finder) add(url []byte, c certainty) {
	s, known := f.spellings[string(url)]
	if s.reported {
		return
	}
	if f.spellings == nil {
		f.spellings = map[string]spelling{}
	}
	if !known && f.spelled+len(url) > MaxSpelled {
		f.report(Origin{Refusal: verdict.InputTooLarge})
		return
	}
	key := string(url)
	if !known {
		s.origin = Parse(key)
		f.spelled += len(key)
	}
	if s.reported = !c.excuses(s.origin.Refusal); s.reported {
		f.report(s.origin)
	}
	f.spellings[key] = s
}

func (f *Finder) report(o Origin) {
	if f.reported == nil {
		f.reported = map[Origin]bool{}
	}
	if !f.reported[o] {
		f.reported[o] = true
		f.Origins = append(f.Origins, o)
	}
}

// schemeBefore returns "http" or "https" if text ends in it, in any case.
func schemeBefore(text []byte) string {
	scheme := "http"
	if len(text) > 0 && text[len(text)-1]|lowerCase == 's' {
		scheme, text = "https", text[:len(text)-1]
	}
	if n := len(text) - len("http"); n < 0 || !bytes.EqualFold(text[n:], []byte("http")) {
		return ""
	}
	return scheme
}

// leadingScheme returns "http" or "https" if a browser would read that as the scheme of text.
func leadingScheme(text []byte) string {
	const longest = "https"
	matched := 0
	for _, c := range text {
		switch {
		case matched < len(longest) && c|lowerCase == longest[matched]:
			matched++
		case c == ':' && matched >= len("http"):
			return longest[:matched]
		case !isDropped(c):
			return ""
		}
	}
	return ""
}

const (
	lowerCase = 'a' - 'A'
	// dots all part labels, by UTS 46.
	dots = ".。．｡"
	// hyphens become '-' or '_' in a name, by UTS 46.
	hyphens = "－﹣＿︳︴﹍﹎﹏"
)

func isDot(r rune) bool { return r == '.' || r >= utf8.RuneSelf && strings.ContainsRune(dots, r) }

var asciiEndsHost = func() (ends [utf8.RuneSelf]bool) {
	for _, c := range "!\"$&'()*+,;<=>[\\]^`{|}~" {
		ends[c] = true
	}
	return ends
}()

// endsHost reports whether a reader of prose takes r for the end of a host.
func endsHost(r rune) bool {
	if r < utf8.RuneSelf {
		return asciiEndsHost[r]
	}
	return (unicode.IsPunct(r) || unicode.IsSpace(r)) && !strings.ContainsRune(dots+hyphens, r)
}

// trimPunctuation removes what closes a sentence, but not the bracket of an IPv6 address.
func trimPunctuation(text []byte) []byte {
	bracketed := bytes.IndexByte(text, '[') >= 0
	return bytes.TrimRightFunc(text, func(r rune) bool {
		return r <= ' ' || isDot(r) || endsHost(r) && (r != ']' || !bracketed)
	})
}
