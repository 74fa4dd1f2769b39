package test

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/procfs"

	"github.com/dnsguard/dnsguard/test/rig"
)

func startForwarding(t *testing.T, timeout, upstreams string) *rig.Guard {
	t.Helper()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: upstreams}
	g.Start(t, g.Block("guard {\ntimeout "+timeout+"\n}"))
	return g
}

func TestUpstreamsShareTheTimeout(t *testing.T) {
	t.Parallel()
	slow, dead, good := rig.NewUpstream(t, anyHost), rig.NewUpstream(t, ""), rig.NewUpstream(t, anyHost)
	slow.SetScript(func(_, reply *dns.Msg, _ bool) *dns.Msg {
		time.Sleep(2300 * time.Millisecond)
		return reply
	})
	dead.SetScript(func(_, _ *dns.Msg, _ bool) *dns.Msg { return nil })
	var cases sync.WaitGroup
	for name, c := range map[string]struct{ timeout, upstreams, reason string }{
		"lone and slow":        {"10s", slow.Addr, ""},
		"after another line":   {"10s", dead.Addr + " {\nexcept test\nread_timeout 1s\n}\nforward . " + slow.Addr, ""},
		"its own read_timeout": {"10s", slow.Addr + " {\nread_timeout 2s\n}", "upstream_timeout"},
		"first is dead":        {"1m", dead.Addr + " " + good.Addr + " {\npolicy sequential\nmax_fails 0\n}", ""},
	} {
		g := startForwarding(t, c.timeout, c.upstreams)
		cases.Go(func() {
			reply, _, err := (&dns.Client{Timeout: rig.Patience}).Exchange(rig.Query("a.any.test", dns.TypeTXT), g.Addr)
			if err != nil || reasonOf(reply) != c.reason || (len(reply.Answer) == 1) != (c.reason == "") {
				t.Errorf("%s: got %v, %v", name, reply, err)
			}
		})
	}
	cases.Wait()
}

func TestLostPacketIsSentAgainAndDroppedAAAAHoldsNothingUp(t *testing.T) {
	t.Parallel()
	upstream := rig.NewUpstream(t, anyHost)
	var lost atomic.Bool
	upstream.SetScript(func(query, reply *dns.Msg, _ bool) *dns.Msg {
		if query.Question[0].Qtype == dns.TypeAAAA || lost.CompareAndSwap(false, true) {
			return nil
		}
		return reply
	})
	g := startForwarding(t, "1m", upstream.Addr)
	// Without either, the reply would take the whole minute.
	reply, _, err := (&dns.Client{Timeout: 30 * time.Second}).Exchange(rig.Query("a.any.test", dns.TypeA), g.Addr)
	if err != nil || len(reply.Answer) != 1 {
		t.Errorf("got %v, %v", reply, err)
	}
}

func TestCacheMetrics(t *testing.T) {
	metrics := rig.FreeAddr(t)
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "prometheus "+metrics+"\nguard")
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeTXT, dns.TypeTXT, dns.TypeANY} {
		g.Ask(t, "a.any.test", qtype)
	}
	page := scrape(t, metrics)
	if hits, misses := metric(page, "coredns_guard_cache_hits_total"), metric(page, "coredns_guard_cache_misses_total"); hits != 3 || misses != 2 {
		t.Errorf("%v hits and %v misses", hits, misses)
	}
}

func TestMalformedMessages(t *testing.T) {
	upstream := rig.NewUpstream(t, anyHost)
	upstream.SetScript(func(query, reply *dns.Msg, _ bool) *dns.Msg {
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeSOA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.RFC3597{Hdr: header, Rdata: "026e7300"}} // only the server's name
		return reply
	})
	g := rig.StartGuard(t, upstream, "guard")
	if reply := g.Ask(t, "a.any.test", dns.TypeSOA); reasonOf(reply) != "upstream_error" {
		t.Errorf("a short SOA: %s", reply)
	}
	for _, network := range []string{"udp", "tcp"} {
		if reply := rig.Exchange(t, network, g.Addr, rig.Query("a.any.test", dns.TypeA).SetEdns0(512, false)); reply.Rcode != dns.RcodeFormatError {
			t.Errorf("two OPT records over %s: %s", network, reply)
		}
	}
}

// serveHugeMX answers every MX query with 4,000 records in 64 KB. It packs them once, to leave the processor to the guard.
func serveHugeMX(t *testing.T, upstream *rig.Upstream) {
	var records []dns.RR
	for i := range 4000 {
		header := dns.RR_Header{Name: "host00000.big.test.", Rrtype: dns.TypeMX, Class: dns.ClassINET, Ttl: 60}
		records = append(records, &dns.MX{Hdr: header, Preference: uint16(i), Mx: strings.Repeat("long-name.", 20) + "test."})
	}
	huge := new(dns.Msg).SetQuestion("host00000.big.test.", dns.TypeMX)
	huge.Response, huge.Compress, huge.Answer = true, true, records
	packed, err := huge.Pack()
	if err != nil {
		t.Fatal(err)
	}
	upstream.SetRaw(func(query *dns.Msg, overTCP bool) []byte {
		if query.Question[0].Qtype != dns.TypeMX {
			return nil
		}
		m := new(dns.Msg).SetReply(query)
		m.Truncated = !overTCP
		head, _ := m.Pack()
		if overTCP {
			copy(head[6:8], packed[6:8])
			head = append(head, packed[len(head):]...)
		}
		return head
	})
}

func TestHugeAnswersLeaveMemoryBoundedAndOthersServed(t *testing.T) {
	if runtime.GOOS != "linux" {
		rig.Skip(t, "Linux")
	}
	for name, c := range map[string]struct{ ahead, forward string }{"fast": {}, "acl": {ahead: "acl\n"}, "force_tcp": {forward: " {\nforce_tcp\n}"}} {
		t.Run(name, func(t *testing.T) {
			upstream := rig.NewUpstream(t, anyHost)
			serveHugeMX(t, upstream)
			g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: upstream.Addr + c.forward}
			g.Start(t, g.Block(c.ahead+"guard {\ntimeout 1m\naudit audit.log\n}"))
			query := func(i int) *dns.Msg { return rig.Query(fmt.Sprintf("host%05d.big.test", i), dns.TypeMX) }
			if reply := rig.Exchange(t, "tcp", g.Addr, query(0)); len(reply.Answer) != 4000 {
				t.Fatalf("got %d records and rcode %d", len(reply.Answer), reply.Rcode)
			}
			if reply := rig.Exchange(t, "udp", g.Addr, query(0)); !reply.Truncated {
				t.Fatal("not truncated over UDP")
			}
			flood, err := net.Dial("udp", g.Addr)
			if err != nil {
				t.Fatal(err)
			}
			defer flood.Close()
			other := dns.Client{Timeout: rig.Patience, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.IPv4(127, 0, 0, 2)}}}
			for i := range 2000 {
				for _, host := range []int{0, i} {
					packet, _ := query(host).Pack()
					_, _ = flood.Write(packet)
				}
				_, _ = dialFrom(t, "127.0.0.1", g).Conn.Write(framed(query(0))) // The guard may hang up.
				if i%50 != 0 {
					continue
				}
				if reply, _, err := other.Exchange(rig.Query(fmt.Sprintf("h%d.any.test", i), dns.TypeA), g.Addr); err != nil || len(reply.Answer) != 1 {
					t.Fatalf("another client got %v, %v", reply, err)
				}
			}
			rig.Eventually(t, "the last answer", func() bool { return g.Ask(t, "host99999.big.test", dns.TypeMX).Truncated })
			process, _ := procfs.NewProc(g.Cmd.Process.Pid)
			status, err := process.NewStatus()
			t.Logf("peak memory: %d MB", status.VmHWM/1e6)
			if err != nil || status.VmHWM > 256e6 {
				t.Errorf("that is too much: %v", err)
			}
		})
	}
}
