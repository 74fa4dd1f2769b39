package test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

const anyHost = "*.any.test. 60 A 93.184.216.34\n*.any.test. 60 TXT hello\n"

func TestUpstreamSeesAFreshQuery(t *testing.T) {
	upstream := rig.NewUpstream(t, anyHost)
	g := rig.StartGuard(t, upstream, "guard")
	for _, qtype := range []uint16{dns.TypeA, dns.TypeTXT} {
		query := new(dns.Msg).SetQuestion("SeCrEt.aNy.TeSt.", qtype).SetEdns0(4000, true)
		query.RecursionDesired, query.CheckingDisabled, query.AuthenticatedData, query.Zero = false, true, true, true
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: 65001, Data: []byte("stolen")}}
		query.Extra = append(rig.Records(t, "stolen. 0 TXT stolen"), query.Extra...)
		if reply := rig.Exchange(t, "tcp", g.Addr, query); len(reply.Answer) != 1 || len(reply.Extra) != 1 || len(reply.IsEdns0().Option) != 0 {
			t.Fatalf("got %s", reply)
		}
	}
	queries := upstream.Queries()
	for _, got := range queries {
		want := rig.Query("secret.any.test", got.Question[0].Qtype)
		if want.Id = got.Id; got.String() != want.String() {
			t.Errorf("upstream saw\n%s\nwant\n%s", got, want)
		}
	}
	if len(queries) != 3 {
		t.Errorf("upstream saw %d queries, want A, AAAA and TXT", len(queries))
	}
}

func TestConcurrentClientsShareOneResolution(t *testing.T) {
	upstream := rig.NewUpstream(t, anyHost)
	upstream.SetScript(func(_, reply *dns.Msg, _ bool) *dns.Msg {
		time.Sleep(300 * time.Millisecond)
		return reply
	})
	g := rig.StartGuard(t, upstream, "guard {\ntimeout 1m\n}")
	var clients sync.WaitGroup
	for i := range 60 {
		clients.Go(func() {
			client := dns.Client{Net: []string{"udp", "tcp"}[i%2], Timeout: rig.Patience}
			reply, _, err := client.Exchange(rig.Query("new.any.test", []uint16{dns.TypeA, dns.TypeA, dns.TypeAAAA}[i%3]), g.Addr)
			if err != nil || reply.Rcode != dns.RcodeSuccess {
				t.Errorf("client %d: %v, %v", i, reply, err)
			}
		})
	}
	clients.Wait()
	if queries := upstream.Queries(); len(queries) != 2 || queries[0].Question[0].Qtype == queries[1].Question[0].Qtype {
		t.Errorf("upstream saw %v", queries)
	}
}

// mangle changes a few bytes of a packet, or cuts it short.
func mangle(random *rand.Rand, packet []byte) []byte {
	for range 1 + random.IntN(3) {
		packet[random.IntN(len(packet))] = byte(random.Uint32())
	}
	if random.IntN(4) == 0 {
		return packet[:random.IntN(len(packet))]
	}
	return packet
}

func TestGarbageFromClients(t *testing.T) {
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 100 {
		conn, err := dns.Dial([]string{"udp", "tcp"}[round%2], g.Addr)
		if err != nil {
			t.Fatal(err)
		}
		for range 50 {
			packet, _ := rig.Query("a.any.test", dns.TypeA).Pack()
			_, _ = conn.Write(mangle(random, packet)) // The server may have hung up.
		}
		conn.Close()
		if reply := g.Ask(t, "b.any.test", dns.TypeA); len(reply.Answer) != 1 {
			t.Fatalf("after garbage: %s", reply)
		}
	}
}

// unreliable is an upstream on one address that mistreats its replies in every way, and can restart.
type unreliable struct {
	addr    string
	healthy atomic.Bool
}

func (u *unreliable) serve(t *testing.T) (stop func()) {
	t.Helper()
	conn, err := net.ListenPacket("udp", u.addr)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() {
		random := rand.New(rand.NewPCG(3, 4))
		for buf := make([]byte, 512); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			var query dns.Msg
			if query.Unpack(buf[:n]) == nil {
				packet, delay := u.reply(random, &query)
				time.AfterFunc(delay, func() { _, _ = conn.WriteTo(packet, from) })
			}
		}
	})
	return func() { conn.Close(); running.Wait() }
}

func (u *unreliable) reply(random *rand.Rand, query *dns.Msg) (packet []byte, delay time.Duration) {
	reply := new(dns.Msg).SetReply(query)
	record := func(ip net.IP) []dns.RR {
		return []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: ip}}
	}
	reply.Answer = record(net.IPv4(93, 184, 216, 34))
	fault := random.IntN(8)
	if u.healthy.Load() {
		fault = -1
	}
	switch fault {
	case 0: // lost, or far too slow
		delay = 3 * time.Second
	case 1:
		delay = 100 * time.Millisecond
	case 2: // and nothing listens on TCP
		reply.Truncated, reply.Answer = true, record(net.IPv4(10, 0, 0, 5))
	case 3, 4:
		reply.Answer, reply.Extra = append(reply.Answer, record(net.IPv4(10, 0, 0, 5))...), record(net.IPv4(10, 0, 0, 5))
	case 5:
		reply.Question[0].Name = "other.test."
	}
	if packet, _ = reply.Pack(); fault == 4 || fault == 6 {
		packet = mangle(random, packet)
	}
	return packet, delay
}

func TestUpstreamFaultsUnderLoadAndReloads(t *testing.T) {
	u := &unreliable{addr: rig.FreeAddr(t)}
	stop := u.serve(t)
	defer func() { stop() }()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: u.addr}
	corefile := g.Block("guard {\ntimeout 200ms\naction strip\nmin_ttl 1\naudit audit.log\n}")
	g.Start(t, corefile)

	var mu sync.Mutex
	reasons := map[string]int{}
	finish := keepAsking(t, g, 16, func(i int) string { return fmt.Sprintf("h%d.test", i%3000) }, func(_ string, reply *dns.Msg) {
		for _, rr := range append(reply.Answer, reply.Extra...) {
			if a, ok := rr.(*dns.A); ok && (a.A.IsPrivate() || a.A.IsLoopback()) {
				t.Errorf("got out: %s", rr)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		reasons[reasonOf(reply)]++
	})
	for range 4 {
		time.Sleep(400 * time.Millisecond)
		g.Reload(t, corefile)
		stop()
		time.Sleep(100 * time.Millisecond)
		stop = u.serve(t)
	}
	rig.Eventually(t, "every kind of fault", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return reasons[""] > 0 && reasons["private_ip_range"] > 0 && reasons["upstream_timeout"] > 0 && reasons["upstream_error"] > 0
	})
	finish()
	u.healthy.Store(true)
	for i := range 50 {
		rig.Eventually(t, "service to return", func() bool {
			return strings.Contains(g.Ask(t, fmt.Sprintf("h%d.test", i), dns.TypeA).String(), "93.184.216.34")
		})
	}
}
