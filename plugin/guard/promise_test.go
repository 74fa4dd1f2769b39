package guard

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/miekg/dns"
	"pgregory.net/rapid"
)

var (
	deniedAddrs = []string{
		"10.11.12.13", "169.254.169.254", "127.7.7.7", "168.63.129.16", "100.100.100.200", "8.8.4.4", "fd00::77", "fe80::77",
		"::ffff:10.11.12.13", "64:ff9b::a9fe:a9fe", "2002:a0b:c0d::1", "2606:2800::5efe:a0b:c0d", "64:ff9b::808:404",
	}
	someAddr  = rapid.OneOf(rapid.SampledFrom([]string{"93.184.216.34", "2606:2800:220:1::1"}), rapid.SampledFrom(deniedAddrs))
	someOwner = rapid.SampledFrom([]string{"a.test.", "A.TEST.", "b.test.", "c.test.", "localhost.", `odd\.one.test.`, "."})
	// soundData has a record that may be served for each type that the test asks.
	soundData = map[uint16]string{
		dns.TypeA: "93.184.216.34", dns.TypeAAAA: "2606:2800:220:1::1", dns.TypeHTTPS: "1 . alpn=h2 ipv4hint=10.11.12.13", dns.TypeSVCB: "1 . ipv6hint=fd00::77",
		dns.TypeMX: "1 b.test.", dns.TypeCNAME: "b.test.", dns.TypeTXT: "hello", dns.TypeSRV: "1 2 3 b.test.", dns.TypeNS: "b.test.", dns.TypePTR: "b.test.",
		dns.TypeSOA: "b.test. b.test. 1 2 3 4 5", dns.TypeCAA: `0 issue "b.test"`, 65280: `\# 1 00`,
		dns.TypeL32: "1 93.184.216.34", dns.TypeAPL: "1:93.184.216.34/32", dns.TypeIPSECKEY: "1 1 2 93.184.216.34 AQNR", dns.TypeAMTRELAY: "1 0 1 93.184.216.34",
	}
	someTypes = append(slices.Sorted(maps.Keys(soundData)), dns.TypeANY)

	someRecord = rapid.Custom(func(t *rapid.T) dns.RR {
		owner, addr := someOwner.Draw(t, "owner"), someAddr.Draw(t, "addr")
		ip := net.IP(netip.MustParseAddr(addr).Unmap().AsSlice())
		var hint dns.SVCBKeyValue = &dns.SVCBIPv6Hint{Hint: []net.IP{ip}}
		gatewayType := dns.IPSECGatewayIPv6
		if len(ip) == net.IPv4len {
			hint, gatewayType = &dns.SVCBIPv4Hint{Hint: []net.IP{ip}}, dns.IPSECGatewayIPv4
		}
		rr := rapid.SampledFrom([]dns.RR{
			addressRecord(owner, addr), addressRecord(owner, addr), addressRecord("a.test.", addr),
			&dns.CNAME{Hdr: header(owner, dns.TypeCNAME), Target: someOwner.Draw(t, "target")},
			&dns.MX{Hdr: header(owner, dns.TypeMX), Mx: "b.test."},
			&dns.SVCB{Hdr: header(owner, dns.TypeSVCB), Priority: 1, Target: ".", Value: []dns.SVCBKeyValue{hint}},
			&dns.HTTPS{SVCB: dns.SVCB{Hdr: header(owner, dns.TypeHTTPS), Priority: 1, Target: ".", Value: []dns.SVCBKeyValue{hint}}},
			&dns.SOA{Hdr: header(owner, dns.TypeSOA), Ns: "b.test.", Mbox: "b.test."},
			&dns.IPSECKEY{Hdr: header(owner, dns.TypeIPSECKEY), GatewayType: gatewayType, GatewayAddr: ip, PublicKey: "AQNR"},
			&dns.AMTRELAY{Hdr: header(owner, dns.TypeAMTRELAY), GatewayType: gatewayType, GatewayAddr: ip},
			&dns.L32{Hdr: header(owner, dns.TypeL32), Locator32: net.IPv4(10, 11, 12, 13)},
			&dns.APL{Hdr: header(owner, dns.TypeAPL), Prefixes: []dns.APLPrefix{{Network: net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))}}}},
		}).Draw(t, "record")
		rr.Header().Class = rapid.SampledFrom([]uint16{dns.ClassINET, dns.ClassINET, dns.ClassINET, dns.ClassCHAOS}).Draw(t, "class")
		return rr
	})
	someReply = rapid.Custom(func(t *rapid.T) *dns.Msg {
		section := rapid.SliceOfN(someRecord, 0, 4)
		return &dns.Msg{
			MsgHdr: dns.MsgHdr{Rcode: rapid.SampledFrom([]int{0, 0, 0, 0, 2, 3}).Draw(t, "rcode"), Truncated: rapid.IntRange(0, 9).Draw(t, "tc") == 9},
			Answer: section.Draw(t, "answer"), Ns: section.Draw(t, "authority"), Extra: section.Draw(t, "additional"),
		}
	})
)

// TestNoDeniedAddressInAnyReply holds the main promise, whatever upstream says, on the bytes of every kind of reply.
func TestNoDeniedAddressInAnyReply(t *testing.T) {
	served := map[uint16]int{}
	rapid.Check(t, func(t *rapid.T) {
		replies := map[uint16]*dns.Msg{}
		for _, qtype := range someTypes {
			reply := someReply.Draw(t, dns.Type(qtype).String())
			// Wholly random replies are nearly always refused, so half have a sound record to be served.
			if data := soundData[qtype]; data != "" && rapid.Bool().Draw(t, "sound") {
				reply.MsgHdr, reply.Answer = dns.MsgHdr{}, append(reply.Answer, must(dns.NewRR(fmt.Sprint("a.test. 10 ", dns.Type(qtype), " ", data))))
			}
			replies[qtype] = reply
		}
		action := rapid.SampledFrom([]string{"refuse", "strip"}).Draw(t, "action")
		b := must(newBench("guard {\nallow a.test\ndeny_cidr 8.8.4.0/24\naction "+action+"\n}", func(query *dns.Msg) *dns.Msg {
			reply := replies[query.Question[0].Qtype].Copy()
			reply.Question = query.Question
			return reply
		}))
		defer b.service.Close()
		for _, name := range []string{"a.test.", "b.test.", "c.test."} { // the last two as CNAME targets
			for i, qtype := range append([]uint16{dns.TypeTXT}, someTypes...) {
				query := new(dns.Msg).SetQuestion(name, qtype).SetEdns0(1232, true)
				query.Id = 1
				if i == 0 {
					query.Question[0].Qclass = dns.ClassCHAOS
				}
				reply := b.normal(query, true)
				var m dns.Msg
				if err := m.Unpack(reply); err != nil {
					t.Fatalf("%v: %v", query.Question, err)
				}
				cached := b.fast(must(query.Pack()))
				if cached == nil {
					t.Fatalf("the fast path passes on %v", query.Question)
				}
				if i > 0 && len(m.Answer) > 0 && m.Answer[len(m.Answer)-1].Header().Rrtype == qtype {
					served[qtype]++
				}
				reply = append(reply, cached...)
				for _, denied := range deniedAddrs {
					if addr := netip.MustParseAddr(denied); bytes.Contains(reply, addr.AsSlice()) || bytes.Contains(reply, []byte(addr.String())) {
						t.Fatalf("%s is in the reply:\n%s", denied, &m)
					}
				}
			}
		}
	})
	for qtype := range soundData {
		if served[qtype] == 0 {
			t.Errorf("no %s record was served, so that type was not tested", dns.Type(qtype))
		}
	}
}

func TestPanicAfterTheGuardIsServfail(t *testing.T) {
	b := must(newBench("guard", func(*dns.Msg) *dns.Msg { panic("bad plugin") }))
	var m dns.Msg
	if err := m.Unpack(b.normal(new(dns.Msg).SetQuestion("a.test.", dns.TypeA), false)); err != nil || m.Rcode != dns.RcodeServerFailure {
		t.Fatalf("got %v, %v", &m, err)
	}
}
