//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/miekg/dns"
)

// A zone holds the hosts host00000000.ZONE to host99999999.ZONE. A host's addresses
// follow from its number, so every answer is checked without a table.
type zone string

// Upstream tells the zones apart by their first letter.
const (
	cachedZone  zone = "cached.bench.example"
	newZone     zone = "new.bench.example"
	deniedZone  zone = "denied.bench.example"
	listedZone  zone = "listed.bench.example"  // single hosts of it are in deny lists
	missingZone zone = "missing.bench.example" // upstream says NXDOMAIN
	emptyZone   zone = "empty.bench.example"   // upstream has no records
	silentZone  zone = "silent.bench.example"  // upstream never answers
	privateZone zone = "private.bench.example" // upstream answers 10.0.0.5
)

// Offsets in a packet.
const (
	headerSize = 12
	digitsAt   = headerSize + len("\x0chost")
	digitsEnd  = digitsAt + 8
)

func (z zone) host(n int) string { return fmt.Sprintf("host%08d.%s", n, z) }

func addressOf(host int, qtype uint16) netip.Addr {
	a, b, c := byte(host>>16), byte(host>>8), byte(host)
	if qtype == dns.TypeAAAA {
		return netip.AddrFrom16([16]byte{0x26, 0x06, 0x28, 13: a, b, c})
	}
	return netip.AddrFrom4([4]byte{93, a, b, c})
}

// A question is what varies between the queries of a stream.
type question struct {
	host   int
	qtype  uint16
	client [4]byte
}

// traffic describes an endless series of queries, all of one length.
type traffic struct {
	zone      zone
	pick      func(seq int) question
	verdict   bool // asked as CH TXT
	mixedCase bool
	tcp, tls  bool
}

var oneClient = [4]byte{127, 0, 0, 1}

// stride is a prime, so that stepping by it visits every host, in no order that helps a cache.
const stride = 7919

func among(hosts int) func(int) question {
	return func(seq int) question { return question{seq * stride % hosts, dns.TypeA, oneClient} }
}

// ofType asks 1,000 hosts for one type.
func ofType(z zone, qtype uint16) traffic {
	return traffic{zone: z, pick: func(seq int) question { return question{seq * stride % 1000, qtype, oneClient} }}
}

func only(host int) func(int) question {
	return func(int) question { return question{host, dns.TypeA, oneClient} }
}

func distinct(client [4]byte) func(int) question {
	return func(seq int) question { return question{seq, dns.TypeA, client} }
}

func bothFamilies(seq int) question {
	return question{seq / 2, [2]uint16{dns.TypeA, dns.TypeAAAA}[seq%2], oneClient}
}

const profiles, clientsPerProfile, hostsPerProfile = 100, 10, 10

// byProfile has each client in turn ask for five of its profile's hosts.
func byProfile(seq int) question {
	const turn, clients = 5, profiles * clientsPerProfile
	client, lap := seq/turn*stride%clients, seq/turn/clients
	profile := client / clientsPerProfile
	host := profile*hostsPerProfile + (lap*turn+seq%turn)%hostsPerProfile
	return question{host, dns.TypeA, [4]byte{127, 1, byte(profile), byte(1 + client%clientsPerProfile)}}
}

// A template is a packed query with EDNS that is patched for each question.
type template struct {
	traffic
	packed  []byte
	nameEnd int
}

func newTemplate(t traffic) (template, error) {
	query := new(dns.Msg).SetQuestion(t.zone.host(0)+".", dns.TypeA).SetEdns0(1232, false)
	if t.verdict {
		query.Question[0].Qtype, query.Question[0].Qclass = dns.TypeTXT, dns.ClassCHAOS
	}
	packed, err := query.Pack()
	return template{t, packed, headerSize + len(query.Question[0].Name) + 1}, err
}

// appendQuery appends q. The bits of upper say which letters are capitals.
func (t *template) appendQuery(b []byte, id uint16, q question, upper uint64) []byte {
	b = append(b, t.packed...)
	p := b[len(b)-len(t.packed):]
	binary.BigEndian.PutUint16(p, id)
	for i, n := digitsEnd-1, q.host; n > 0 && i >= digitsAt; i, n = i-1, n/10 {
		p[i] = '0' + byte(n%10)
	}
	if !t.verdict {
		binary.BigEndian.PutUint16(p[t.nameEnd:], q.qtype)
	}
	for i := headerSize; upper != 0 && i < t.nameEnd; i, upper = i+1, upper>>1 {
		if p[i] >= 'a' {
			p[i] -= byte(upper&1) * ('a' - 'A')
		}
	}
	return b
}

func (t *template) randomCase() uint64 {
	if t.mixedCase {
		return rand.Uint64()
	}
	return 0
}

// isRight reports whether reply repeats the question letter for letter and gives the host's
// own address, or no record at all where the host must be withheld.
func (t *template) isRight(reply []byte, q question, upper uint64) bool {
	var scratch [96]byte
	end := t.nameEnd + 4
	if len(reply) < end || reply[2]&0x80 == 0 || !bytes.Equal(reply[headerSize:end], t.appendQuery(scratch[:0], 0, q, upper)[headerSize:end]) {
		return false
	}
	rcode, answers, records := int(reply[3]&0xf), binary.BigEndian.Uint16(reply[6:]), reply[end:]
	addr := addressOf(q.host, q.qtype)
	switch {
	case t.zone == privateZone:
		return answers == 0
	case t.zone == deniedZone || t.zone == listedZone:
		return answers == 0 && (rcode == dns.RcodeNameError || rcode == dns.RcodeRefused)
	case t.zone == missingZone:
		return answers == 0 && rcode == dns.RcodeNameError
	case t.zone == emptyZone:
		return answers == 0 && rcode == dns.RcodeSuccess
	case rcode != dns.RcodeSuccess || answers != 1:
		return false
	case t.verdict:
		return bytes.Contains(records, addr.AppendTo(append(scratch[:0], "addr="...)))
	default:
		want, _ := addr.AppendBinary(scratch[:0])
		return bytes.Contains(records, want)
	}
}
