package reply

import (
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Refusal is the rcode for a host with a denied address.
type Refusal uint8

// The values of refuse_with.
const (
	Refused  Refusal = dns.RcodeRefused
	NXDomain Refusal = dns.RcodeNameError
)

const noEDE = -1

// codes returns the rcode and the extended error of a denial.
func codes(v *engine.Verdict, refusal Refusal) (rcode, ede int) {
	blocked := int(dns.ExtendedErrorCodeBlocked)
	switch v.Reason {
	case verdict.DomainNotAllowed, verdict.DomainDenied, verdict.SearchSuffix:
		return dns.RcodeNameError, blocked
	case verdict.PrivateIPRange, verdict.DeniedIPRange:
		if v.Kind == engine.ForRecords { // a reverse lookup
			return dns.RcodeNameError, blocked
		}
		return int(refusal), blocked
	case verdict.QtypeBlocked:
		return dns.RcodeRefused, blocked
	case verdict.ClientNotAllowed:
		return dns.RcodeRefused, int(dns.ExtendedErrorCodeProhibited)
	case verdict.NoSuchHost:
		return dns.RcodeNameError, noEDE
	case verdict.UpstreamTimeout:
		return dns.RcodeServerFailure, int(dns.ExtendedErrorCodeNoReachableAuthority)
	case verdict.UpstreamError:
		return dns.RcodeServerFailure, int(dns.ExtendedErrorCodeNetworkError)
	default:
		return dns.RcodeServerFailure, int(dns.ExtendedErrorCodeOther)
	}
}

// Rcode returns the rcode of a message that Append made.
func Rcode(message []byte) int { return int(message[3] & 0xf) }

// Append appends the reply to q. Records of other types than A and AAAA are compressed already,
// so it truncates a reply that has no room for them. Any other may exceed q.Room.
func Append(b []byte, q *Query, v *engine.Verdict, refusal Refusal) []byte {
	m := message{b: b, start: len(b), owner: headerSize, ttl: uint32(v.TTL / time.Second)}
	rcode, ede, text := dns.RcodeSuccess, noEDE, v.Withheld
	switch {
	case v.Kind == engine.ForVerdict:
	case v.Denied():
		rcode, ede = codes(v, refusal)
		text = v.Reason
	case text != "":
		ede = int(dns.ExtendedErrorCodeFiltered)
	}
	m.b = be.AppendUint16(be.AppendUint16(m.b, q.id), flagQR|flagRA|q.flags|uint16(rcode))
	m.b = append(append(m.b, 0, 1, 0, 0, 0, 0, 0, 0), q.question...)

	switch {
	case v.Kind == engine.ForVerdict:
		m.verdict(v)
	case len(v.Records) > 0:
		if len(m.b)-m.start+len(v.Records)+optLen(q, ede, text) > q.Room {
			m.b[m.start+2] |= flagTC >> 8
		} else {
			m.section(answerCount, v.Records)
		}
	case v.Pointer != "":
		m.openAnswer(dns.TypePTR, dns.ClassINET, m.ttl)
		m.name(string(v.Pointer))
		m.shut()
	case rcode == dns.RcodeSuccess || rcode == dns.RcodeNameError:
		m.answer(v)
		if len(v.Addrs) == 0 {
			m.soa(v.SOA)
		}
	}
	if q.edns {
		m.opt(q, ede, text)
	}
	return m.b
}

// Msg returns the reply to q for plugins that look at it, and for the server to compress or truncate.
func Msg(q *Query, v *engine.Verdict, refusal Refusal) (*dns.Msg, error) {
	var room [dns.MinMsgSize]byte
	m := &dns.Msg{Compress: true}
	return m, m.Unpack(Append(room[:0], q, v, refusal))
}

// The places in a header of the sections' counts.
const (
	answerCount     = 6
	authorityCount  = 8
	additionalCount = 10
)

// message is a reply that is being appended to b.
type message struct {
	b     []byte
	start int
	owner int // where in the message the name of the next answer stands
	ttl   uint32
	data  int // where in b the data of the open record starts
}

func (m *message) count(place int) {
	at := m.b[m.start+place:]
	be.PutUint16(at, be.Uint16(at)+1)
}

// section appends packed records, with the message's TTL.
func (m *message) section(count int, records cache.Section) {
	m.b = append(m.b, records...)
	for record := range cache.Section(m.b[len(m.b)-len(records):]).All {
		record.SetTTL(m.ttl)
		m.count(count)
	}
}

// open counts a record and appends its fixed fields. Its name is already there.
func (m *message) open(count int, rrtype, class uint16, ttl uint32) {
	m.count(count)
	m.b = append(be.AppendUint32(be.AppendUint16(be.AppendUint16(m.b, rrtype), class), ttl), 0, 0)
	m.data = len(m.b)
}

func (m *message) openAnswer(rrtype, class uint16, ttl uint32) {
	const pointer = 0xc000
	m.b = be.AppendUint16(m.b, pointer|uint16(m.owner))
	m.open(answerCount, rrtype, class, ttl)
}

func (m *message) shut() { be.PutUint16(m.b[m.data-2:], uint16(len(m.b)-m.data)) }

func (m *message) answer(v *engine.Verdict) {
	for _, target := range v.Chain {
		m.openAnswer(dns.TypeCNAME, dns.ClassINET, m.ttl)
		m.owner = m.data - m.start
		m.name(target)
		m.shut()
	}
	for _, addr := range v.Addrs {
		if addr.Is4() {
			m.openAnswer(dns.TypeA, dns.ClassINET, m.ttl)
		} else {
			m.openAnswer(dns.TypeAAAA, dns.ClassINET, m.ttl)
		}
		m.b, _ = addr.AppendBinary(m.b)
		m.shut()
	}
}

// name appends a name without compression.
func (m *message) name(name string) {
	if !verdict.IsHost(name) { // Reverse zones delegate through names such as "0/25".
		room := slices.Grow(m.b, maxNameSize)
		if end, err := dns.PackDomainName(name+".", room[:cap(room)], len(m.b), nil, false); err == nil {
			m.b = room[:end]
		}
		return
	}
	for label := range strings.SplitSeq(name, ".") {
		m.b = append(append(m.b, byte(len(label))), label...)
	}
	m.b = append(m.b, 0)
}

func (m *message) verdict(v *engine.Verdict) {
	answer := verdict.Answer{Allowed: !v.Denied(), Reason: v.Reason, Addrs: v.Addrs, Ports: v.Ports, TTL: m.ttl}
	m.openAnswer(dns.TypeTXT, dns.ClassCHAOS, 0)
	m.b = answer.AppendTXT(m.b)
	m.shut()
}

// soa appends the record that lets a cache remember a negative answer. If
// upstream gave none it is the root's, since the guard speaks for no narrower zone.
func (m *message) soa(upstream cache.Section) {
	if upstream != nil {
		m.section(authorityCount, upstream)
		// Caches take the lesser of the TTL and this last field, which would undo min_ttl.
		minimum := m.b[len(m.b)-4:]
		be.PutUint32(minimum, max(be.Uint32(minimum), m.ttl))
		return
	}
	const server, mailbox = "\x08dnsguard\x07invalid\x00", "\x00"
	m.b = append(m.b, 0)
	m.open(authorityCount, dns.TypeSOA, dns.ClassINET, m.ttl)
	m.b = append(m.b, server+mailbox...)
	for _, field := range [...]uint32{1, 3600, 600, 86400, m.ttl} { // serial, refresh, retry, expire, minimum
		m.b = be.AppendUint32(m.b, field)
	}
	m.shut()
}

func optLen(q *Query, ede int, text verdict.Reason) int {
	const edeSize = 6 // code, length and info code
	switch {
	case !q.edns:
		return 0
	case ede == noEDE:
		return optSize
	default:
		return optSize + edeSize + len(text)
	}
}

// opt appends the OPT record. It repeats the query's size and DO bit, as CoreDNS does.
func (m *message) opt(q *Query, ede int, text verdict.Reason) {
	var flags uint32
	if q.DO {
		flags = flagDO
	}
	m.b = append(m.b, 0)
	m.open(additionalCount, dns.TypeOPT, q.udpSize, flags)
	if ede != noEDE {
		m.b = be.AppendUint16(be.AppendUint16(m.b, dns.EDNS0EDE), uint16(2+len(text)))
		m.b = append(be.AppendUint16(m.b, uint16(ede)), text...)
	}
	m.shut()
}
