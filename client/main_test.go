package client_test

import (
	"log"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
)

// TestMain gives the examples a stand-in for a guard with "allow example.com" and
// "allow_literal 127.0.0.1/32 *". The tests against the real server are in test/client.
func TestMain(m *testing.M) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(dns.ActivateAndServe(nil, conn, dns.HandlerFunc(standIn))) }()
	os.Setenv(client.ServerEnv, conn.LocalAddr().String())
	os.Exit(m.Run())
}

func standIn(w dns.ResponseWriter, query *dns.Msg) {
	text := "verdict=deny reason=domain_not_allowed"
	switch host, _, _ := strings.Cut(query.Question[0].Name, ":"); {
	case host == "example.com":
		text = "verdict=allow addr=93.184.216.34"
	case host == "127.0.0.1":
		text = "verdict=allow addr=127.0.0.1"
	case net.ParseIP(host) != nil:
		text = "verdict=deny reason=ip_literal_blocked"
	}
	_ = w.WriteMsg(txtReply(query, text))
}

func txtReply(query *dns.Msg, text string) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassCHAOS}
	reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: strings.Fields(text)}}
	return reply
}
