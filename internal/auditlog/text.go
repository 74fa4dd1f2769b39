package auditlog

import (
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/internal/audit"
)

// Text is a string from a log, which anyone may have chosen. It prints as printable ASCII.
type Text string

// MaxTextLen is above the length of any host name or pod name.
const MaxTextLen = 320

// Keep copies a string of an Entry, and cuts it to MaxTextLen.
func Keep(s string) Text {
	if len(s) > MaxTextLen {
		return Text(s[:MaxTextLen-3] + "...")
	}
	return Text(strings.Clone(s))
}

// String returns the text as it is if that is harmless, or else in quotes with escapes.
// It cuts a long one, which would widen every row of its table.
func (t Text) String() string {
	if len(t) > MaxTextLen {
		t = Keep(string(t))
	}
	if strings.ContainsFunc(string(t), func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return strconv.QuoteToASCII(string(t))
	}
	return string(t)
}

// MarshalJSON escapes the text as an audit line does.
func (t Text) MarshalJSON() ([]byte, error) {
	return append(audit.AppendText([]byte{'"'}, []byte(t)), '"'), nil
}
