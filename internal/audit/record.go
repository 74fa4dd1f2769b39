package audit

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// record is a decision, packed to well under half the size of its line. The
// slice may run on into the records that follow.
//
// After the header come the texts and addresses in the order of the line, each
// behind its length as a uvarint.
type record []byte

// The offsets of the header's fields.
const (
	atKind    = 0
	atMillis  = 8
	atCount   = 16
	atSize    = 24
	atLine    = 28
	atPort    = 32
	atOutcome = 34
	headerLen = 35
)

var le = binary.LittleEndian

func (r record) kind() kind        { return kind(le.Uint64(r[atKind:])) }
func (r record) count() uint64     { return le.Uint64(r[atCount:]) }
func (r record) setCount(n uint64) { le.PutUint64(r[atCount:], n) }
func (r record) next() record      { return r[le.Uint32(r[atSize:]):] }

// maxPacked is at least the size of d as a record.
func maxPacked(d *verdict.Decision) int {
	return headerLen + 7*binary.MaxVarintLen32 + 17*(1+len(d.Resolved)) +
		len(d.Reason) + len(d.Host) + len(d.Qtype) + len(d.Agent) + len(d.Profile) +
		len(d.Rule.Directive) + 1 + len(d.Rule.Pattern) + len(d.Rule.File)
}

// pack appends d as a record. b must have room for maxPacked(d).
func pack(b []byte, k kind, d *verdict.Decision, n uint64, now time.Time) []byte {
	start := len(b)
	b = b[:start+headerLen]
	header := (*[headerLen]byte)(b[start:])
	le.PutUint64(header[atKind:], uint64(k))
	le.PutUint64(header[atMillis:], uint64(now.UnixMilli()))
	le.PutUint64(header[atCount:], n)
	le.PutUint32(header[atLine:], uint32(d.Rule.Line))
	le.PutUint16(header[atPort:], d.Port)
	header[atOutcome] = byte(d.Outcome)

	b = packText(b, string(d.Reason))
	b = packText(b, d.Host)
	b = packText(b, d.Qtype)
	b = packAddr(b, d.Client.Unmap())
	b = packText(b, d.Agent)
	b = packText(b, d.Profile)
	if d.Rule.Directive == "" {
		b = append(b, 0, 0)
	} else {
		b = binary.AppendUvarint(b, uint64(len(d.Rule.Directive)+1+len(d.Rule.Pattern)))
		b = append(append(append(b, d.Rule.Directive...), ' '), d.Rule.Pattern...)
		b = packText(b, d.Rule.File)
	}
	for _, addr := range d.Resolved {
		b = packAddr(b, addr)
	}
	le.PutUint32(header[atSize:], uint32(len(b)-start))
	return b
}

func packText(b []byte, s string) []byte {
	if s == "" {
		return append(b, 0)
	}
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func packAddr(b []byte, addr netip.Addr) []byte {
	switch {
	case addr.Is4():
		a := addr.As4()
		return append(b, 4, a[0], a[1], a[2], a[3])
	case addr.Is6():
		a := addr.As16()
		return append(append(b, 16), a[:]...)
	default:
		return append(b, 0)
	}
}

// cut splits off the text or address that b starts with.
func cut(b []byte) (field, rest []byte) {
	n, width := binary.Uvarint(b)
	return b[width:][:n], b[width:][n:]
}
