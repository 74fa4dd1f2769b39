package audit

import (
	"fmt"
	"net/netip"
	"strconv"
	"unicode/utf16"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TimeLayout is the form of every time in a line. Times are in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// key stands for the name of a field while a line is queued, which halves its
// size. Keys are control characters, which no value holds.
type key byte

const (
	keyVerdict key = iota
	keyEvent
	keyReason
	keyHost
	keyQtype
	keyProtocol
	keyClient
	keyAgent
	keyProfile
	keyRule
	keyResolved
	keyAddress
	keyPort
	keySent
	keyReceived
)

// spellings holds what a line has before and after the value of each field.
var spellings = [...]struct{ before, after string }{
	keyVerdict:  {`,"verdict":"`, `"`},
	keyEvent:    {`,"event":"`, `"`},
	keyReason:   {`,"reason":"`, `"`},
	keyHost:     {`,"host":"`, `"`},
	keyQtype:    {`,"qtype":"`, `"`},
	keyProtocol: {`,"protocol":"`, `"`},
	keyClient:   {`,"client":"`, `"`},
	keyAgent:    {`,"agent_id":"`, `"`},
	keyProfile:  {`,"profile":"`, `"`},
	keyRule:     {`,"matched_rule":"`, `"`},
	keyResolved: {`,"resolved_ips":["`, `"]`},
	keyAddress:  {`,"address":"`, `"`},
	keyPort:     {`,"port":`, ``},
	keySent:     {`,"sent":`, ``},
	keyReceived: {`,"received":`, ``},
}

// fields is the part of a line between its time and its count: each key, then its value as JSON spells it.
type fields []byte

// decision appends the fields of d, with no more than maxResolved of its addresses.
func (f fields) decision(d *verdict.Decision, maxResolved int) fields {
	f = f.text(keyVerdict, d.Outcome.String())
	f = f.text(keyReason, string(d.Reason))
	f = AppendText(append(f, byte(keyHost)), d.Host) // Every decision has this field, if only empty.
	f = f.text(keyQtype, d.Qtype)
	f = f.text(keyProtocol, string(d.Protocol))
	f = f.addr(keyClient, d.Client)
	f = f.text(keyAgent, d.Agent)
	f = f.text(keyProfile, d.Profile)
	f = f.rule(keyRule, &d.Rule)
	f = f.addrs(keyResolved, d.Resolved[:min(len(d.Resolved), maxResolved)])
	f = f.addr(keyAddress, d.Address)
	if d.Port != 0 {
		f = f.number(keyPort, uint64(d.Port))
	}
	return f
}

// flow appends the fields of a traffic line that come before its byte counts.
func (f fields) flow(t *verdict.Traffic) fields {
	f = f.text(keyEvent, string(chain.Traffic))
	f = f.text(keyHost, t.Host)
	f = f.addr(keyClient, t.Client)
	f = f.text(keyAgent, t.Agent)
	f = f.text(keyProfile, t.Profile)
	return f.number(keyPort, uint64(t.Port))
}

func (f fields) text(k key, value string) fields {
	if value == "" {
		return f
	}
	return AppendText(append(f, byte(k)), value)
}

func (f fields) number(k key, value uint64) fields {
	return strconv.AppendUint(append(f, byte(k)), value, 10)
}

func (f fields) addr(k key, addr netip.Addr) fields {
	if !addr.IsValid() {
		return f
	}
	return addr.Unmap().WithZone("").AppendTo(append(f, byte(k)))
}

func (f fields) addrs(k key, addrs []netip.Addr) fields {
	for i, addr := range addrs {
		if i == 0 {
			f = append(f, byte(k))
		} else {
			f = append(f, `","`...)
		}
		f = addr.WithZone("").AppendTo(f)
	}
	return f
}

func (f fields) rule(k key, r *verdict.Rule) fields {
	if r.Directive == "" {
		return f
	}
	var buf [128]byte
	return AppendText(append(f, byte(k)), r.AppendTo(buf[:0]))
}

// spell appends the fields as a line has them.
func (f fields) spell(b []byte) []byte {
	for len(f) > 0 {
		end := 1
		for end < len(f) && f[end] >= ' ' {
			end++
		}
		spelling := &spellings[f[0]]
		b = append(b, spelling.before...)
		b = append(b, f[1:end]...)
		b = append(b, spelling.after...)
		f = f[end:]
	}
	return b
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
func AppendText[T ~string | ~[]byte](b []byte, text T) []byte {
	for i := range len(text) {
		if !plain[text[i]] {
			return appendEscaped(b, []rune(string(text)))
		}
	}
	return append(b, text...)
}

func appendEscaped(b []byte, text []rune) []byte {
	for _, unit := range utf16.Encode(text) {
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
