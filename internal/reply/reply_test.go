package reply

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// denials is the table of the reference manual.
var denials = map[verdict.Reason]struct{ rcode, ede int }{
	verdict.PrivateIPRange:   {dns.RcodeRefused, 15},
	verdict.DeniedIPRange:    {dns.RcodeRefused, 15},
	verdict.DomainNotAllowed: {dns.RcodeNameError, 15},
	verdict.DomainDenied:     {dns.RcodeNameError, 15},
	verdict.SearchSuffix:     {dns.RcodeNameError, 15},
	verdict.QtypeBlocked:     {dns.RcodeRefused, 15},
	verdict.ClientNotAllowed: {dns.RcodeRefused, 18},
	verdict.NoSuchHost:       {dns.RcodeNameError, noEDE},
	verdict.EmptyAnswer:      {dns.RcodeServerFailure, 0},
	verdict.UpstreamTimeout:  {dns.RcodeServerFailure, 22},
	verdict.UpstreamError:    {dns.RcodeServerFailure, 23},
	verdict.Overloaded:       {dns.RcodeServerFailure, 0},
}

// example is a query and its verdict, beside what upstream said in the library's own form.
type example struct {
	query   *dns.Msg
	refusal Refusal
	verdict engine.Verdict
	chain   []string
	records []string // their types and data, as in a zone file
	soa     string
}

func record(owner string, ttl time.Duration, data string) dns.RR {
	rr, err := dns.NewRR(fmt.Sprintf("%s %d %s", owner, ttl/time.Second, data))
	if err != nil {
		panic(err)
	}
	return rr
}

// answer returns the records behind their CNAME chain.
func (e *example) answer(ttl time.Duration) (section []dns.RR) {
	owner := e.query.Question[0].Name
	for _, target := range e.chain {
		section, owner = append(section, record(owner, ttl, "CNAME "+target+".")), target+"."
	}
	for _, data := range e.records {
		section = append(section, record(owner, ttl, data))
	}
	return section
}

// reference builds the reply with the library alone.
func (e *example) reference() *dns.Msg {
	v, m := &e.verdict, new(dns.Msg).SetReply(e.query)
	m.RecursionAvailable = true
	ede, text := noEDE, v.Withheld
	switch {
	case v.Kind == engine.ForVerdict:
		m.Answer = []dns.RR{record(e.query.Question[0].Name, 0, "CH TXT "+verdictText(v))}
	case v.Denied():
		m.Rcode, ede, text = denials[v.Reason].rcode, denials[v.Reason].ede, v.Reason
		if strings.HasSuffix(string(v.Reason), "_ip_range") && (e.refusal == NXDomain || v.Kind == engine.ForRecords) {
			m.Rcode = dns.RcodeNameError
		}
	case v.Withheld != "":
		ede = 17
	}
	if v.Kind != engine.ForVerdict && (m.Rcode == dns.RcodeSuccess || m.Rcode == dns.RcodeNameError) {
		m.Answer = e.answer(v.TTL)
		switch seconds := int(v.TTL / time.Second); {
		case e.records != nil:
		case e.soa != "":
			m.Ns = []dns.RR{record("test.", v.TTL, fmt.Sprintf(e.soa, max(300, seconds)))}
		default:
			m.Ns = []dns.RR{record(".", v.TTL, fmt.Sprint("SOA dnsguard.invalid. . 1 3600 600 86400 ", seconds))}
		}
	}
	if opt := e.query.IsEdns0(); opt != nil {
		m.SetEdns0(opt.UDPSize(), opt.Do())
		if ede != noEDE {
			m.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_EDE{InfoCode: uint16(ede), ExtraText: string(text)}}
		}
	}
	return m
}

func verdictText(v *engine.Verdict) string {
	if v.Denied() {
		return "verdict=deny reason=" + string(v.Reason)
	}
	text := "verdict=allow"
	for _, addr := range v.Addrs {
		text += " addr=" + addr.String()
	}
	return fmt.Sprintf("%s ports=80,443 ttl=%d", text, v.TTL/time.Second)
}

// cached returns what a cache makes of the example's records.
func (e *example) cached() *cache.Entry {
	question := e.query.Question[0]
	store := cache.NewStore(cache.Options{Timeout: time.Minute, MaxHosts: 1, Observe: func(time.Duration) {}, Exchange: func(context.Context, cache.Query) (*dns.Msg, error) {
		m := new(dns.Msg).SetReply(e.query)
		m.Answer = e.answer(time.Hour)
		if e.soa != "" {
			m.Ns = []dns.RR{record("test.", time.Hour, fmt.Sprintf(e.soa, 300))}
		}
		return m, nil
	}})
	return store.Resolve(netip.Addr{}, cache.Key{Host: strings.ToLower(strings.TrimSuffix(question.Name, ".")), Type: question.Qtype}, cache.Sole)
}

var (
	someTarget = rapid.SampledFrom([]string{"b.test", "c.b.test", "www.a.test", "0/25.test", `odd\.one.test`, `\000.test`, strings.Repeat("long.", 40) + "test"})
	someData   = rapid.SampledFrom([]string{
		"MX 10 @", "NS @", "PTR @", "SRV 1 2 443 @", "HTTPS 1 @ alpn=h2", "SVCB 0 @", "SOA @ @ 1 2 3 4 5", `TXT "@" ""`,
		`CAA 0 issue "@"`, `NAPTR 1 2 "u" "s" "" @`, "TLSA 3 1 1 abcdef", `TYPE65280 \# 2 c00c`, "MINFO @ @", "DNAME @",
	})
	someAddr   = rapid.Map(rapid.SampledFrom([]string{"93.184.216.34", "8.8.8.8", "2606:2800::1", "64:ff9b::808:808"}), netip.MustParseAddr)
	someReason = rapid.SampledFrom([]verdict.Reason{
		verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.DomainNotAllowed, verdict.DomainDenied, verdict.SearchSuffix, verdict.QtypeBlocked,
		verdict.ClientNotAllowed, verdict.NoSuchHost, verdict.EmptyAnswer, verdict.UpstreamTimeout, verdict.UpstreamError, verdict.Overloaded,
	})
	shapes = []string{"addresses", "verdict", "records", "pointer", "empty", "NXDOMAIN", "denial"}
)

func drawExample(t *rapid.T, shape string) *example {
	e := &example{refusal: rapid.SampledFrom([]Refusal{Refused, NXDomain}).Draw(t, "refusal")}
	e.query = new(dns.Msg).SetQuestion(rapid.SampledFrom([]string{"a.test.", "A.tEsT.", "_x._tcp.a.test."}).Draw(t, "name"), dns.TypeTXT)
	e.query.Id, e.query.RecursionDesired, e.query.CheckingDisabled = rapid.Uint16().Draw(t, "id"), rapid.Bool().Draw(t, "rd"), rapid.Bool().Draw(t, "cd")
	if rapid.Bool().Draw(t, "edns") {
		e.query.SetEdns0(rapid.Uint16().Draw(t, "size"), rapid.Bool().Draw(t, "do"))
	}
	v := &e.verdict
	v.Outcome, v.Kind, v.Ports = verdict.Allow, engine.ForRecords, verdict.WebPorts()
	v.TTL = time.Duration(rapid.IntRange(0, 604800).Draw(t, "ttl")) * time.Second
	v.Withheld = rapid.SampledFrom([]verdict.Reason{"", verdict.DeniedIPRange}).Draw(t, "withheld")
	e.chain = rapid.SliceOfNDistinct(someTarget, 0, 3, rapid.ID).Draw(t, "chain")
	switch shape {
	case "addresses":
		v.Kind, v.Chain, v.Addrs = engine.ForAddress, e.chain, rapid.SliceOfN(someAddr, 1, 40).Draw(t, "addrs")
		for _, addr := range v.Addrs {
			e.records = append(e.records, map[bool]string{true: "A ", false: "AAAA "}[addr.Is4()]+addr.String())
		}
	case "verdict":
		v.Kind, v.Withheld, e.query.Question[0].Qclass = engine.ForVerdict, "", dns.ClassCHAOS
		v.Addrs = rapid.SliceOfN(someAddr, 0, 4).Draw(t, "addrs")
		if len(v.Addrs) == 0 {
			v.Outcome, v.Reason, v.Ports = verdict.Deny, someReason.Draw(t, "reason"), nil
		}
	case "records":
		data := someData.Draw(t, "data")
		for _, name := range rapid.SliceOfN(someTarget, 1, 5).Draw(t, "names") {
			e.records = append(e.records, strings.ReplaceAll(data, "@", name+"."))
		}
		e.query.Question[0].Qtype = record(".", 0, e.records[0]).Header().Rrtype
		v.Records = e.cached().Records(false)
	case "pointer":
		v.Pointer, e.chain, e.records = "db.test", nil, []string{"PTR db.test."}
	case "empty", "NXDOMAIN":
		e.soa = rapid.SampledFrom([]string{"", "SOA ns.test. admin.a.test. 1 2 3 4 %d"}).Draw(t, "soa")
		v.Chain, v.SOA = e.chain, e.cached().SOA
		if shape == "NXDOMAIN" {
			v.Outcome, v.Reason = verdict.Deny, verdict.NoSuchHost
		}
	case "denial":
		v.Outcome, v.Reason, e.chain = verdict.Deny, someReason.Draw(t, "reason"), nil
		v.Kind = rapid.SampledFrom([]engine.Kind{engine.ForAddress, engine.ForRecords}).Draw(t, "kind")
	}
	return e
}

// canonical returns the text of a message as it is on the wire. Compressed names take the question's letter case.
func canonical(t *rapid.T, packed []byte) string {
	var m dns.Msg
	if err := m.Unpack(packed); err != nil {
		t.Fatalf("%v: %x", err, packed)
	}
	return m.Question[0].Name + strings.ToLower(m.String())
}

func TestRepliesMatchTheLibrarys(t *testing.T) {
	for _, shape := range shapes {
		t.Run(shape, rapid.MakeCheck(func(t *rapid.T) {
			e := drawExample(t, shape)
			packet, _ := e.query.Pack()
			packed, err := e.reference().Pack()
			if err != nil {
				t.Fatal(err)
			}
			var parsed, set Query
			if parsed.Parse(packet) == nil || set.Set(e.query) != nil || parsed.Room != set.Room {
				t.Fatal("the query was not read")
			}
			for _, q := range []*Query{&parsed, &set} {
				const prefix = "ahead"
				q.Room = dns.MaxMsgSize
				if got, want := canonical(t, Append([]byte(prefix), q, &e.verdict, e.refusal)[len(prefix):]), canonical(t, packed); got != want {
					t.Fatalf("got\n%s\nwant\n%s", got, want)
				}
			}
		}))
	}
}

func TestRecordsWithoutRoomAreTruncated(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := drawExample(t, "records")
		var q Query
		if err := q.Set(e.query); err != nil {
			t.Fatal(err)
		}
		q.Room = dns.MaxMsgSize
		size := len(Append(nil, &q, &e.verdict, e.refusal))
		for _, q.Room = range []int{size, size - 1} {
			m, err := Msg(&q, &e.verdict, e.refusal)
			if short := q.Room < size; err != nil || m.Truncated != short || (len(m.Answer) == 0) != short || len(m.Extra) != len(e.query.Extra) {
				t.Fatalf("with room for %d of %d bytes: %v\n%s", q.Room, size, err, m)
			}
		}
	})
}

func TestOddQueries(t *testing.T) {
	var q Query
	padded := new(dns.Msg).SetQuestion("a.test.", dns.TypeA).SetEdns0(65000, false)
	padded.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, 600)}}
	packet, _ := padded.Pack()
	if name := q.Parse(packet); string(name) != "a.test" || q.Room != maxUDPSize {
		t.Errorf("a padded query is read as %q, with room for %d", name, q.Room)
	}
	twice := padded.SetEdns0(1232, false)
	packet, _ = twice.Pack()
	if q.Parse(packet) != nil || q.Set(twice) == nil {
		t.Error("took two OPT records")
	}
}

// FuzzParse shows that the library reads alike whatever Parse takes.
func FuzzParse(f *testing.F) {
	query := new(dns.Msg).SetQuestion("Www.example.test.", dns.TypeHTTPS)
	for range 2 {
		packet, _ := query.Pack()
		f.Add(packet)
		query.SetEdns0(1232, true).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Code: dns.EDNS0COOKIE, Cookie: "0123456789abcdef"}}
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		var parsed, set Query
		name := parsed.Parse(packet)
		if name == nil {
			return
		}
		var m dns.Msg
		if err := m.Unpack(packet); err != nil || set.Set(&m) != nil || strings.ToLower(m.Question[0].Name) != string(name)+"." {
			t.Fatalf("read %q, and the library %v: %v", name, m.Question, err)
		}
		v := new(engine.Verdict)
		if string(Append(nil, &parsed, v, Refused)) != string(Append(nil, &set, v, Refused)) || parsed.Room != set.Room {
			t.Fatalf("the replies to %x differ", packet)
		}
	})
}
