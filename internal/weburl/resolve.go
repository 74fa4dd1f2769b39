package weburl

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	whatwg "github.com/nlnwa/whatwg-url/url"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// MaxURL is well above the 8 KiB that web servers commonly take.
const MaxURL = 64 << 10

var (
	// requestParser also escapes a stray '%' in the path, which net/url and most servers reject.
	requestParser = whatwg.NewParser(whatwg.WithPercentEncodeSinglePercentSign())
	hasScheme     = regexp.MustCompile(`^(?i)[a-z][a-z0-9+.-]*:`)
)

// Resolve returns the URL that a browser would request for ref, which may be relative to base if there is one, and its origin.
// A ref with a scheme is judged as it was written, since respelling it would hide that
// parsers disagree on it. The URL is empty if the origin is refused or disputed.
func Resolve(base, ref string) (string, Origin) {
	ref = trimBlank(ref)
	if len(ref) > MaxURL || hasLongHead(ref) {
		return "", Origin{Refusal: verdict.InputTooLarge}
	}
	if hasScheme.MatchString(ref) {
		written := Parse(ref)
		if written.Refusal != "" || written.Disputed {
			return "", written
		}
	}
	u, err := requestParser.ParseRef(base, escapeInvalid(ref))
	if err != nil {
		return "", Origin{Refusal: verdict.UnparseableURL}
	}
	resolved := u.Href(true)
	origin := Parse(resolved)
	if origin.Refusal != "" || origin.Disputed {
		return "", origin
	}
	return resolved, origin
}

// hasLongHead reports whether the part of ref that could be a user and host passes MaxHead.
func hasLongHead(ref string) bool {
	colon := strings.IndexAny(ref, ":/?#")
	if colon < 0 || ref[colon] != ':' {
		ref = ":" + ref // It has no scheme.
	}
	return len(head(ref)) > MaxHead
}

// escapeInvalid keeps the bytes of a URL that is not UTF-8, which the parser would replace.
func escapeInvalid(ref string) string {
	if utf8.ValidString(ref) {
		return ref
	}
	var escaped strings.Builder
	for _, c := range []byte(ref) {
		if c < utf8.RuneSelf {
			escaped.WriteByte(c)
		} else {
			fmt.Fprintf(&escaped, "%%%02X", c)
		}
	}
	return escaped.String()
}
