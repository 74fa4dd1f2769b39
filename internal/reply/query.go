// Package reply renders a verdict as a DNS message, and reads the plain queries
// that the fast path answers. Neither allocates, which is why it does not build a dns.Msg.
package reply

import (
	"encoding/binary"
	"errors"

	"github.com/miekg/dns"
)

const (
	headerSize  = 12
	optSize     = 11 // an OPT record without options
	maxNameSize = 255
	// maxUDPSize is RFC 6891's starting point. It bounds what one small packet can make the guard keep and send.
	maxUDPSize = 4096

	flagQR     = 1 << 15
	opcodeMask = 0xf << 11
	flagTC     = 1 << 9
	flagRD     = 1 << 8
	flagRA     = 1 << 7
	flagCD     = 1 << 4
	flagDO     = 1 << 15
)

var be = binary.BigEndian

// Query is what a reply has to repeat of a query.
type Query struct {
	Type, Class uint16
	DO          bool
	// Room is how large the reply may be. Parse and Set make it that of UDP.
	Room int

	id, flags uint16
	question  []byte // as it came, with the client's letter case
	edns      bool
	udpSize   uint16
	buf       [maxNameSize + 4]byte
}

func (q *Query) setRoom() { q.Room = min(max(int(q.udpSize), dns.MinMsgSize), maxUDPSize) }

// plainBytes maps the bytes that need no escape, and may stand in a host or in
// a verdict query's target, to their lower case. All others map to 0.
var plainBytes = func() (lower [256]byte) {
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyz0123456789-_:[]") {
		lower[c] = c
	}
	for c := byte('A'); c <= 'Z'; c++ {
		lower[c] = c + 'a' - 'A'
	}
	return lower
}()

// Parse reads a plain query: one question with plain bytes, and at most an OPT
// record of version 0. It returns the name in lower case and without the final
// dot, or nil for any other packet. The name lasts until q is used again, and q
// for as long as packet does.
func (q *Query) Parse(packet []byte) (name []byte) {
	if len(packet) < headerSize || be.Uint16(packet[2:])&(flagQR|opcodeMask) != 0 ||
		be.Uint64(packet[4:])&^1 != 1<<48 {
		return nil
	}
	name = q.buf[:0]
	at := headerSize
	for at < len(packet) && packet[at] != 0 {
		size := int(packet[at])
		if at += 1 + size; size > 63 || at >= len(packet) || at-headerSize >= maxNameSize {
			return nil
		}
		label := name[len(name):][:size]
		for i, c := range packet[at-size:][:size] {
			if label[i] = plainBytes[c]; label[i] == 0 {
				return nil
			}
		}
		name = append(name[:len(name)+size], '.')
	}
	if at += 5; at > len(packet) || len(name) == 0 {
		return nil
	}
	q.id, q.flags, q.question = be.Uint16(packet), be.Uint16(packet[2:])&(flagRD|flagCD), packet[headerSize:at]
	q.Type, q.Class = be.Uint16(packet[at-4:]), be.Uint16(packet[at-2:])
	q.edns, q.udpSize, q.DO = packet[11] == 1, 0, false
	if q.edns && !q.parseOPT(packet[at:]) || !q.edns && at != len(packet) {
		return nil
	}
	q.setRoom()
	return name[:len(name)-1]
}

func (q *Query) parseOPT(rr []byte) bool {
	if len(rr) < optSize || rr[0] != 0 || be.Uint16(rr[1:]) != dns.TypeOPT || be.Uint16(rr[5:]) != 0 ||
		int(be.Uint16(rr[9:])) != len(rr)-optSize {
		return false
	}
	q.udpSize, q.DO = be.Uint16(rr[3:]), be.Uint16(rr[7:])&flagDO != 0
	// The library takes any data in a cookie or in padding. It may reject other options, so it has to see them.
	for options := rr[optSize:]; len(options) > 0; {
		if len(options) < 4 || 4+int(be.Uint16(options[2:])) > len(options) {
			return false
		}
		if code := be.Uint16(options); code != dns.EDNS0COOKIE && code != dns.EDNS0PADDING {
			return false
		}
		options = options[4+int(be.Uint16(options[2:])):]
	}
	return true
}

// Set takes q from a query that the library has unpacked.
func (q *Query) Set(m *dns.Msg) error {
	question := m.Question[0]
	end, err := dns.PackDomainName(dns.Fqdn(question.Name), q.buf[:maxNameSize], 0, nil, false)
	if err != nil {
		return err
	}
	q.Type, q.Class = question.Qtype, question.Qclass
	q.question = be.AppendUint16(be.AppendUint16(q.buf[:end], q.Type), q.Class)
	q.id, q.flags = m.Id, uint16(m.Opcode)<<11
	if m.RecursionDesired {
		q.flags |= flagRD
	}
	if m.CheckingDisabled {
		q.flags |= flagCD
	}
	q.edns, q.udpSize, q.DO = false, 0, false
	for _, rr := range m.Extra {
		opt, ok := rr.(*dns.OPT)
		switch {
		case !ok:
		case q.edns:
			return errSecondOPT
		default:
			q.edns, q.udpSize, q.DO = true, opt.UDPSize(), opt.Do()
		}
	}
	q.setRoom()
	return nil
}

var errSecondOPT = errors.New("a query has one OPT record at most") // RFC 6891, section 6.1.1
