package verdict

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The limits of RFC 1035, for a name written without its final dot.
const (
	MaxHostLen  = 253
	MaxLabelLen = 63
)

// Host is a name in its one spelling: lower-case ASCII labels of letters,
// digits, '-' and '_', without the final dot.
type Host string

// ErrBadHost is wrapped by every error about the spelling of a name.
var ErrBadHost = errors.New("not a host name")

// unicodeNames maps names as browsers do (UTS 46). Its STD3 and hyphen checks are
// off because they reject '_' and "r3--cdn", which real hosts use; IsHost judges the result.
var unicodeNames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost brings a name as people type it, in any case or in Unicode, into its one spelling.
func ParseHost(s string) (Host, error) {
	if IsHost(s) {
		return Host(s), nil
	}
	if len(s) > utf8.UTFMax*MaxHostLen {
		return "", fmt.Errorf("%w: it is longer than %d characters", ErrBadHost, MaxHostLen)
	}
	name := s
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		if name, err = unicodeNames.ToASCII(s); err != nil || !utf8.ValidString(s) {
			return "", fmt.Errorf("%q is %w: it has no punycode form", s, ErrBadHost)
		}
	}
	name = strings.ToLower(strings.TrimSuffix(name, "."))
	if !IsHost(name) {
		return "", fmt.Errorf("%q is %w: want labels of 1 to %d letters, digits, - and _, and %d characters at most",
			s, ErrBadHost, MaxLabelLen, MaxHostLen)
	}
	return Host(name), nil
}

// IsHost reports whether s is already spelled as a Host.
func IsHost(s string) bool {
	label := 0
	for i := range len(s) {
		switch {
		case labelBytes[s[i]] && label < MaxLabelLen:
			label++
		case s[i] == '.' && label > 0:
			label = 0
		default:
			return false
		}
	}
	return label > 0 && len(s) <= MaxHostLen
}

var labelBytes = func() (ok [256]bool) {
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyz0123456789-_") {
		ok[c] = true
	}
	return ok
}()

// Parent returns the host without its first label, or "" if it has only one.
func (h Host) Parent() Host {
	if dot := strings.IndexByte(string(h), '.'); dot >= 0 {
		return h[dot+1:]
	}
	return ""
}

// Under reports whether h lies below parent, by one label or more.
func (h Host) Under(parent Host) bool {
	cut := len(h) - len(parent)
	return cut > 1 && h[cut-1] == '.' && h[cut:] == parent
}
