// Package tail prints decisions as they come, one short line each.
package tail

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The colours, as a terminal takes them.
const (
	red    = "\x1b[31m"
	green  = "\x1b[32m"
	yellow = "\x1b[33m"
	dim    = "\x1b[2m"
	reset  = "\x1b[0m"
)

// Line returns the line of a decision, without a newline. But for its colours it is printable ASCII.
func Line(d *verdict.Decision, at time.Time, colour bool) string {
	return string(appendLine(nil, auditlog.EntryOf(d, at), colour))
}

// hasLine reports whether appendLine takes e.
func hasLine(e *auditlog.Entry) bool { return e.IsDecision() || e.Event == chain.Gap }

func appendLine(b []byte, e *auditlog.Entry, colour bool) []byte {
	l := line{text: e.Time.UTC().AppendFormat(b, "15:04:05Z"), colour: colour}
	if e.Form == auditlog.Event {
		l.column(red, "gap", len("would_deny"))
		l.column("", fmt.Sprintf("the guard dropped %d decisions that it could not write", e.Count), 0)
		return l.text
	}
	l.column(colourOf(e), e.Verdict, len("would_deny"))
	l.column("", cmp.Or(e.Qtype, string(e.Protocol), e.Scheme, "-"), len(verdict.VerdictQtype))
	target := cmp.Or(e.Host, e.Address, "-")
	if e.Port != 0 {
		target = net.JoinHostPort(target, strconv.Itoa(int(e.Port)))
	}
	l.column("", target, 28)
	l.column(colourOf(e), string(e.Reason), 0)
	if who := e.Who(); who != auditlog.Unknown && !isLoopback(who) {
		l.column(dim, who, 0)
	}
	if e.Count > 1 {
		l.column(dim, "x"+strconv.FormatUint(e.Count, 10), 0)
	}
	return l.text
}

// isLoopback reports whether a client's name says only "this machine".
func isLoopback(who string) bool {
	if !strings.HasPrefix(who, "127.") {
		return who == "::1"
	}
	_, err := netip.ParseAddr(who)
	return err == nil
}

func colourOf(e *auditlog.Entry) string {
	switch {
	case e.Outcome == verdict.Allow:
		return green
	case e.Outcome == verdict.Deny && e.ByPolicy():
		return red
	default:
		return yellow
	}
}

// line lays out columns. It pads a column only when another follows.
type line struct {
	text    []byte
	colour  bool
	padding int
}

func (l *line) column(colour, value string, width int) {
	if value == "" {
		return
	}
	value = auditlog.Text(value).String()
	for range l.padding + 1 {
		l.text = append(l.text, ' ')
	}
	l.padding = max(0, width-len(value))
	if l.colour && colour != "" {
		value = colour + value + reset
	}
	l.text = append(l.text, value...)
}
