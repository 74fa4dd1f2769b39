package audit

import (
	"fmt"
	"net/netip"
	"strconv"
	"time"
	"unicode/utf16"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TimeLayout is the form of every time in a line. Times are in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// formatter turns records into lines.
type formatter struct {
	millis int64
	stamp  []byte // how a line of that millisecond starts
}

// begin appends the opening brace and the time.
func (f *formatter) begin(b []byte, millis int64) []byte {
	if millis != f.millis || f.stamp == nil {
		f.millis, f.stamp = millis, append(f.stamp[:0], `{"time":"`...)
		f.stamp = append(time.UnixMilli(millis).UTC().AppendFormat(f.stamp, TimeLayout), '"')
	}
	return append(b, f.stamp...)
}

// decision appends the line of r, all but its closing brace.
func (f *formatter) decision(b []byte, r record) []byte {
	b = f.begin(b, int64(le.Uint64(r[atMillis:])))
	b = append(append(b, `,"verdict":"`...), verdict.Outcome(r[atOutcome]).String()...)

	// Each step leaves its string open, for the next to close.
	field, rest := cut(r[headerLen:le.Uint32(r[atSize:])])
	if len(field) > 0 {
		b = AppendText(append(b, `","reason":"`...), field)
	}
	field, rest = cut(rest)
	b = AppendText(append(b, `","host":"`...), field)
	if field, rest = cut(rest); len(field) > 0 {
		b = AppendText(append(b, `","qtype":"`...), field)
	}
	if field, rest = cut(rest); len(field) > 0 {
		b = appendAddr(append(b, `","client":"`...), field)
	}
	if field, rest = cut(rest); len(field) > 0 {
		b = AppendText(append(b, `","agent_id":"`...), field)
	}
	if field, rest = cut(rest); len(field) > 0 {
		b = AppendText(append(b, `","profile":"`...), field)
	}
	if field, rest = cut(rest); len(field) > 0 {
		b = AppendText(append(b, `","matched_rule":"`...), field)
	}
	if field, rest = cut(rest); len(field) > 0 {
		b = append(AppendText(append(b, " ("...), field), ':')
		b = append(strconv.AppendUint(b, uint64(le.Uint32(r[atLine:])), 10), ')')
	}
	if len(rest) == 0 {
		b = append(b, '"')
	} else {
		field, rest = cut(rest)
		b = appendAddr(append(b, `","resolved_ips":["`...), field)
		for len(rest) > 0 {
			field, rest = cut(rest)
			b = appendAddr(append(b, `","`...), field)
		}
		b = append(b, `"]`...)
	}
	if port := le.Uint16(r[atPort:]); port != 0 {
		b = strconv.AppendUint(append(b, `,"port":`...), uint64(port), 10)
	}
	if r.count() == 1 {
		return append(b, `,"count":1`...)
	}
	return strconv.AppendUint(append(b, `,"count":`...), r.count(), 10)
}

func appendAddr(b, packed []byte) []byte {
	addr, _ := netip.AddrFromSlice(packed)
	return addr.AppendTo(b)
}

// plain marks the bytes that stand for themselves in a line.
var plain = func() (ok [256]bool) {
	for c := ' '; c <= '~'; c++ {
		ok[c] = c != '"' && c != '\\'
	}
	return ok
}()

// AppendText appends text as the inside of a JSON string. Unlike encoding/json it
// writes printable ASCII only, since DEL, C1 controls and bidi marks act on terminals.
func AppendText(b, text []byte) []byte {
	for _, c := range text {
		if !plain[c] {
			return appendEscaped(b, text)
		}
	}
	return append(b, text...)
}

func appendEscaped(b, text []byte) []byte {
	for _, unit := range utf16.Encode([]rune(string(text))) {
		switch {
		case unit == '"' || unit == '\\':
			b = append(b, '\\', byte(unit))
		case unit <= '~' && plain[unit]:
			b = append(b, byte(unit))
		default:
			b = fmt.Appendf(b, `\u%04x`, unit)
		}
	}
	return b
}
