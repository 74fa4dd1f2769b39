package guard

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fastpath"
)

const fastBlock = `guard {
	allow **.test git.test:22
	deny evil.test
	allow_literal 8.8.8.0/24
	action strip
	min_ttl 1h
}`

// byName is an upstream whose answer follows from the first label.
func byName(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	name, addr := query.Question[0].Name, "93.184.216.34"
	if query.Question[0].Qtype == dns.TypeAAAA {
		addr = "2606:2800:220:1::1"
	}
	qtype := query.Question[0].Qtype
	label, _, _ := strings.Cut(name, ".")
	switch label {
	case "alias":
		reply.Answer, name = []dns.RR{&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: "cdn.example."}}, "cdn.example."
	case "mixed":
		reply.Answer = []dns.RR{addressRecord(name, "10.0.0.5")}
	case "private":
		addr = "10.0.0.5"
	case "missing":
		reply.Rcode = dns.RcodeNameError
	}
	switch data := map[uint16]string{dns.TypeHTTPS: "HTTPS 1 . alpn=h2", dns.TypeTXT: "TXT hello", dns.TypeSRV: "SRV 1 2 3 www.test."}[qtype]; {
	case label == "missing" || qtype == dns.TypeMX:
		reply.Ns = []dns.RR{must(dns.NewRR("test. 10 SOA ns.test. admin.test. 1 2 3 4 5"))}
	case data != "":
		reply.Answer = append(reply.Answer, must(dns.NewRR(name+" 10 "+data)))
	default:
		reply.Answer = append(reply.Answer, addressRecord(name, addr))
	}
	return reply
}

func seedQueries() (packets [][]byte) {
	for _, name := range []string{"www.test.", "Alias.TEST.", "cdn.example.", "mixed.test.", "private.test.", "missing.test.", "x.evil.test.", "git.test:22.", "8.8.8.8.", "a.cluster.local."} {
		for _, q := range []dns.Question{
			{Qtype: dns.TypeA, Qclass: 1}, {Qtype: dns.TypeAAAA, Qclass: 1}, {Qtype: dns.TypeTXT, Qclass: 3}, {Qtype: dns.TypeANY, Qclass: 1},
			{Qtype: dns.TypeHTTPS, Qclass: 1}, {Qtype: dns.TypeTXT, Qclass: 1}, {Qtype: dns.TypeSRV, Qclass: 1}, {Qtype: dns.TypeMX, Qclass: 1},
		} {
			q.Name = name
			m := &dns.Msg{MsgHdr: dns.MsgHdr{Id: 7, RecursionDesired: true}, Question: []dns.Question{q}}
			packets = append(packets, must(m.Pack()))
			m.SetEdns0(1232, true).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
			packets = append(packets, must(m.Pack()))
		}
	}
	return packets
}

// FuzzFastPathAgreesWithNormalPath shows that whatever packet the fast path
// answers, the library would have taken, and the normal path answers alike.
func FuzzFastPathAgreesWithNormalPath(f *testing.F) {
	b := must(newBench(fastBlock, byName))
	for _, packet := range seedQueries() {
		if b.fast(packet) == nil {
			f.Fatalf("the fast path passes on %q, so nothing would be compared", packet)
		}
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		fast := b.fast(packet)
		if fast == nil {
			return
		}
		var query, got, want dns.Msg
		if err := query.Unpack(packet); err != nil {
			t.Fatalf("answered a packet that the library rejects: %v", err)
		}
		if err := got.Unpack(fast); err != nil {
			t.Fatal(err)
		}
		if err := want.Unpack(b.normal(&query, false)); err != nil || got.String() != want.String() {
			t.Fatalf("fast:\n%s\nnormal:\n%s", &got, &want)
		}
	})
}

func BenchmarkCachedAnswer(b *testing.B) {
	g := must(newBench("guard", byName))
	p := fastpath.Packet{Query: seedQueries()[1], Client: netip.MustParseAddr("10.0.0.1"), Time: time.Now()}
	room := g.fast(p.Query)
	b.ReportAllocs()
	for b.Loop() {
		p.Reply = room[:0]
		g.inForce.Load().AnswerPacket(&p)
	}
}
