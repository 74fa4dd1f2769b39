package audit

import (
	"encoding/binary"
	"time"
)

// record is a queued line: a header, then its fields. The slice may run on into the records that follow.
type record []byte

// The offsets in the header. A folded record holds its kind in the place of
// its count until its window ends. A line that is no decision counts 0.
const (
	atCount   = 0
	atMillis  = 8
	atSize    = 16
	headerLen = 20
)

var le = binary.LittleEndian

func (r record) kind() kind        { return kind(r.count()) }
func (r record) count() uint64     { return le.Uint64(r[atCount:]) }
func (r record) setCount(n uint64) { le.PutUint64(r[atCount:], n) }
func (r record) millis() int64     { return int64(le.Uint64(r[atMillis:])) }
func (r record) fields() fields    { return fields(r[headerLen:le.Uint32(r[atSize:])]) }
func (r record) next() record      { return r[le.Uint32(r[atSize:]):] }

func appendRecord(b []byte, count uint64, at time.Time, f fields) []byte {
	b = le.AppendUint64(b, count)
	b = le.AppendUint64(b, uint64(at.UnixMilli()))
	b = le.AppendUint32(b, uint32(headerLen+len(f)))
	return append(b, f...)
}
