package cache

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

func lines(n int, line func(i int) string) string {
	var zone strings.Builder
	for i := range n {
		zone.WriteString(line(i) + "\n")
	}
	return zone.String()
}

func TestLimitsOfAnAnswer(t *testing.T) {
	chain := func(i int) string { return fmt.Sprintf("%d. 1 CNAME %d.", i, i+1) }
	address := func(i int) string { return fmt.Sprintf("@ 1 AAAA 2600::%d", i) }
	mail := func(i int) string { return fmt.Sprintf("@ 1 MX %d a-long-name-for-a-mail-server.example.", i) }
	for name, c := range map[string]struct {
		qtype uint16
		zone  string
		want  Status
	}{
		"longest chain":  {dns.TypeAAAA, lines(MaxChain, chain), Answered},
		"longer chain":   {dns.TypeAAAA, lines(MaxChain+1, chain), Failed},
		"most addresses": {dns.TypeAAAA, lines(MaxAddresses, address), Answered},
		"more addresses": {dns.TypeAAAA, lines(MaxAddresses+1, address), Failed},
		"64 KB":          {dns.TypeMX, lines(4000, mail), Answered},
		"over 64 KB":     {dns.TypeMX, lines(4100, mail), Failed},
	} {
		q := Query{Name: "0.", Type: c.qtype}
		if got := read(replyTo(q, c.zone), q, ""); got.status != c.want || c.want == Failed && got.hasData() {
			t.Errorf("%s: status %d, want %d", name, got.status, c.want)
		}
	}
	if got := read(replyTo(Query{Name: "other.", Type: dns.TypeA}, "@ 1 A 8.8.8.8"), Query{Name: "0.", Type: dns.TypeA}, ""); got.status != Failed {
		t.Error("took the reply to another question")
	}
}

// Each record is cut at every length. What the library still unpacks must be refused, unless it is a whole record too.
func TestRecordsThatAreCutShort(t *testing.T) {
	for text, wholeFrom := range map[string]int{
		"SOA ns.a.test. admin.a.test. 1 2 3 4 5": 0, "SOA ns.a.test. admin.b. 0 0 0 0 0": 0, "MX 10 mx.test.": 0, "SRV 1 2 3 x.test.": 0,
		"NS ns.test.": 0, "HTTPS 1 x.test.": 0, "TXT hello": 0, `NAPTR 1 2 "u" "s" "r" x.test.`: 0, "DS 1 2 3 abcdef": 4, "SSHFP 1 2 abcdef": 2,
	} {
		for _, compress := range []bool{false, true} {
			q := Query{Name: "a.test.", Type: dns.StringToType[strings.Fields(text)[0]]}
			m := replyTo(q, "@ 60 "+text)
			m.Compress = compress
			packed, _ := m.Pack()
			if err := m.Unpack(packed); err != nil {
				t.Fatal(err)
			}
			size := int(m.Answer[0].Header().Rdlength)
			data := len(packed) - size
			for n := size; n >= 0; n-- {
				binary.BigEndian.PutUint16(packed[data-2:], uint16(n))
				if m.Unpack(packed[:data+n]) != nil {
					continue
				}
				if q.Type == dns.TypeSOA && n > size-20 && n < size { // That may look like a whole one with compressed names.
					continue
				}
				whole := n == size || wholeFrom > 0 && n >= wholeFrom
				if got := read(m, q, ""); (got.status == Answered) != whole {
					t.Errorf("%s in %d of %d bytes: status %d", text, n, size, got.status)
				}
				if q.Type != dns.TypeSOA {
					continue
				}
				m.Ns, m.Answer = m.Answer, nil
				if got := read(m, q, ""); (got.status == Answered) != whole {
					t.Errorf("%s in %d of %d bytes of a negative answer: status %d", text, n, size, got.status)
				}
			}
		}
	}
}

func TestServiceRecords(t *testing.T) {
	data := func(s Section) (all []string) {
		for record := range s.All {
			rr, _, err := dns.UnpackRR(append([]byte{0}, record.Whole[2:]...), 0)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, strings.TrimPrefix(rr.String(), rr.Header().String()))
		}
		return all
	}
	for _, c := range [][3]string{
		{"1 . alpn=h3,h2,h3-29 ipv4hint=10.0.0.5 ech=AAAA ipv6hint=fd00::1", `1 . alpn="h3,h2,h3-29" ech="AAAA"`, `1 . alpn="h2"`},
		{"1 . mandatory=alpn,ipv4hint,ech alpn=h3 ipv4hint=10.0.0.5 ech=AAAA", `1 . mandatory="alpn,ech" alpn="h3" ech="AAAA"`, "1 ."},
		{"1 . alpn=h3 no-default-alpn", `1 . alpn="h3" no-default-alpn=""`, ""},
		{"0 other.test.", "0 other.test.", "0 other.test."},
	} {
		for _, qtype := range []uint16{dns.TypeHTTPS, dns.TypeSVCB} {
			q := Query{Name: "a.test.", Type: qtype}
			reply := replyTo(q, "@ 60 "+dns.Type(qtype).String()+" "+c[0])
			before := reply.String()
			r := read(reply, q, "").records
			if all, tcp := strings.Join(data(r.all), "|"), strings.Join(data(r.tcpOnly), "|"); all != c[1] || tcp != c[2] || reply.String() != before {
				t.Errorf("%s\nbecomes %s\nand for TCP %s", c[0], all, tcp)
			}
		}
	}
}
