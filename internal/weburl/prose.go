package weburl

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const variable = `(\$\w+|\$\{\w+\}|%[sv])`

var (
	// templateLogin is a login that a shell or printf fills in. A user that could be an address is none.
	templateLogin = regexp.MustCompile(`^(([A-Za-z][\w-]*|` + variable + `):)?` + variable + `@`)
	shellVariable = regexp.MustCompile(`\$\{\w+\}`)
	// globAfterHost matches a set, a range, or the end of a set that more of a name follows.
	globAfterHost = regexp.MustCompile(`^(\{|\[\w+-\w+[]:]|(,[^}]*)?\}[.:-]*\w)`)
)

// scanProse finds URLs among other words, starting at the first colon.
func (f *Finder) scanProse(text []byte, colon int) {
	lastAt := bytes.LastIndexByte(text, '@')
	for end := 0; ; {
		next := colon + 1
		if scheme := schemeBefore(text[:colon]); scheme != "" || endsInSchemeGlob(text[:colon]) {
			// Browsers take any number of slashes, or none, and JSON inside a string has "\/\/".
			for next < len(text) && isSlash(text[next]) {
				next++
			}
			if next < end { // a word is read again, as in "http:http:http:"
				if f.spelled += end - next; f.spelled > MaxSpelled {
					f.report(Origin{Refusal: verdict.InputTooLarge})
					return
				}
			}
			for end = next; end < len(text) && text[end] > ' ' && !startsPath(text[end]); {
				end++
			}
			slashed := bytes.IndexByte(text[colon:next], '/') >= 0
			switch {
			case slashed && (scheme == "" || hasGlob(text[next:end], lastAt >= next)):
				f.report(Origin{Refusal: verdict.UnparseableURL})
			case slashed:
				f.scanWord(scheme, text, colon, next, end, certain)
			case scheme != "":
				f.scanWord(scheme, text, colon, next, end, ifParsable)
			}
		}
		step := bytes.IndexByte(text[next:], ':')
		if step < 0 {
			return
		}
		colon = next + step
	}
}

// endsInSchemeGlob reports whether text ends like "http{,s}" or "{http,https}".
func endsInSchemeGlob(text []byte) bool {
	for _, glob := range []string{"http{,s}", "http{s,}", "http}", "https}"} {
		if n := len(text) - len(glob); n >= 0 && text[len(text)-1] == '}' && bytes.EqualFold(text[n:], []byte(glob)) {
			return true
		}
	}
	return false
}

// hasGlob reports whether curl would expand "{a,b}" or "[1-9]" in the word's host.
// Past other punctuation, it takes an '@' for a glob to make a host.
func hasGlob(word []byte, atFollows bool) bool {
	if bytes.IndexByte(word, '{') < 0 && bytes.IndexByte(word, '[') < 0 && bytes.IndexByte(word, '}') < 0 {
		return false
	}
	if bytes.IndexByte(word, '$') >= 0 {
		word = shellVariable.ReplaceAllLiteral(word, []byte("$"))
	}
	_, end, _ := piece(word, bytes.LastIndexByte(word, '@')+1)
	return globAfterHost.Match(word[end:]) || atFollows && bytes.IndexByte(word, '{') >= 0
}

// scanWord reads text[start:end], the word after a scheme, in the light of the mark before the scheme.
func (f *Finder) scanWord(scheme string, text []byte, colon, start, end int, c certainty) {
	word, begin := text[start:end], colon-len(scheme)
	if begin > 0 && (end == len(text) || text[end] <= ' ') {
		switch mark := text[begin-1]; mark {
		case '_': // Markdown's emphasis
			if trimmed := trimPunctuation(word); bytes.HasSuffix(trimmed, []byte("_")) {
				word = bytes.TrimRight(trimmed, "_")
			}
		case '"', '\'': // In an attribute, a blank does not end the URL.
			if n := bytes.IndexByte(text[begin:], mark); begin+n > end {
				f.scanWhole(text[begin : begin+n])
			}
		}
	}
	f.scanAuthority(scheme, word, c)
}

// scanAuthority reads the word after "scheme://". Punctuation cuts it into pieces:
// the first names a host, and so does each later one that has an '@'.
func (f *Finder) scanAuthority(scheme string, word []byte, c certainty) {
	if bytes.IndexByte(word, '@') >= 0 {
		word = word[len(templateLogin.Find(word)):]
	}
	lastAt := bytes.LastIndexByte(word, '@')
	for start := 0; start == 0 || start <= lastAt; {
		host, end, next := piece(word, start)
		switch {
		case end > lastAt:
			f.addHost(scheme, word[host:end], c)
			// Some punctuation beyond ASCII is also lawful inside a name.
			if tail := trimPunctuation(word[end:]); bytes.ContainsAny(tail, dots) {
				f.addHost(scheme, word[host:end+len(tail)], ifValid)
			}
		case start == 0 || host > start:
			f.addHost(scheme, word[host:end], ifValid) // or else a part of a password
		}
		if next == len(word) {
			return
		}
		start = next
	}
}

// piece reads word from start to the next punctuation. It returns where the piece's
// host begins, where the piece ends, and where the next one starts.
func piece(word []byte, start int) (host, end, next int) {
	host = start
	inBrackets := false
	for i := start; i < len(word); {
		r, size := rune(word[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRune(word[i:])
		}
		switch {
		case r == '@':
			host = i + 1
		case r == '[' && i == host:
			inBrackets = true
		case r == ']' && inBrackets:
			inBrackets = false
		case endsHost(r), r == '%' && !inBrackets && isVerb(word[i+1:]):
			return host, i, i + size
		}
		i += size
	}
	return host, len(word), len(word)
}

// isVerb reports whether the text after a '%' is a verb of printf, which no parser takes for an escape.
func isVerb(text []byte) bool {
	if len(text) > 1 && text[0] == 'd' {
		return strings.IndexByte("0123456789abcdefABCDEF", text[1]) < 0
	}
	return len(text) > 0 && strings.IndexByte("dsv", text[0]) >= 0
}
