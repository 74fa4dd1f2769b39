package cache

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
)

var flooder, polite = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

func replyWith(name string, qtype uint16, ttl uint32) *dns.Msg {
	m := new(dns.Msg).SetQuestion(name, qtype)
	if qtype == dns.TypeA {
		m.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: qtype, Class: dns.ClassINET, Ttl: ttl}, A: net.IPv4(8, 8, 8, 8)}}
	}
	return m
}

func newTestStore(maxHosts int, exchange Exchange) *Store {
	return NewStore(Options{30 * time.Second, time.Hour, time.Minute, maxHosts, exchange, func(time.Duration) {}})
}

func answering(_ context.Context, _ netip.Addr, name string, qtype uint16) (*dns.Msg, error) {
	return replyWith(name, qtype, 60), nil
}

func TestHowLongRecordsAreHeld(t *testing.T) {
	o, now := newTestStore(1, nil).Options, time.Now()
	answer := func(ttl uint32) Answer { return read(replyWith("a.", dns.TypeA, ttl), "a.", dns.TypeA) }
	empty, missing := Answer{Status: Answered, TTL: forever}, Answer{Status: NoSuchName, TTL: time.Hour}
	for name, c := range map[string]struct {
		answers [2]Answer
		want    time.Duration
	}{
		"TTL 0": {[2]Answer{answer(0), empty}, o.MinTTL}, "TTL 60": {[2]Answer{answer(60), {}}, time.Minute},
		"a week": {[2]Answer{answer(604800), missing}, o.MaxTTL}, "top bit": {[2]Answer{answer(1 << 31), empty}, o.MinTTL},
		"NXDOMAIN": {[2]Answer{missing, missing}, o.MinTTL}, "empty": {[2]Answer{empty, empty}, failureHold}, "failed": {[2]Answer{}, failureHold},
	} {
		if got := o.hold("a", &c.answers, nil, now).Expires.Sub(now); got != c.want {
			t.Errorf("%s: held for %s, want %s", name, got, c.want)
		}
	}
}

func TestFloodPushesOutOnlyItsOwnHosts(t *testing.T) {
	s := newTestStore(100, answering)
	for i := range 30 {
		s.Resolve(polite, "polite"+strconv.Itoa(i), IPv4, time.Now())
	}
	s.Resolve(flooder, "favourite", IPv4, time.Now())
	for i := range 2000 {
		s.Resolve(flooder, "flood"+strconv.Itoa(i), IPv4, time.Now())
		if i%10 == 0 && s.Peek("favourite", IPv4, time.Now()) == nil {
			t.Fatalf("the flooder's own busy host went after %d names", i)
		}
	}
	for i := range 30 {
		if s.Peek("polite"+strconv.Itoa(i), IPv4, time.Now()) == nil {
			t.Fatalf("host %d of the other client was pushed out", i)
		}
	}
	if s.Len() != 100 {
		t.Errorf("holds %d hosts, want 100", s.Len())
	}
	for shard := range s.table.shards {
		s.table.sweep(shard, time.Now().Add(time.Hour))
	}
	if s.Len() != 0 || len(s.table.owners) != 0 || s.table.weight != 0 {
		t.Errorf("after expiry: %d hosts, %d owners, weight %d", s.Len(), len(s.table.owners), s.table.weight)
	}
}

func TestFloodLeavesRoomInFlight(t *testing.T) {
	release := make(chan struct{})
	s := newTestStore(10, func(ctx context.Context, client netip.Addr, name string, qtype uint16) (*dns.Msg, error) {
		if client == flooder {
			<-release
		}
		return answering(ctx, client, name, qtype)
	})
	var askers sync.WaitGroup
	var refused atomic.Int64
	for i := range MaxInFlight {
		askers.Go(func() {
			if s.Resolve(flooder, strconv.Itoa(i), IPv4, time.Now()) == nil {
				refused.Add(1)
			}
		})
	}
	for deadline := time.Now().Add(time.Minute); int(refused.Load()) < MaxInFlight/2; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("only %d of the flood were refused", refused.Load())
		}
	}
	if !s.Overloaded(flooder, "new", time.Now()) || s.Overloaded(polite, "new", time.Now()) || s.Resolve(polite, "new", IPv4, time.Now()) == nil {
		t.Error("the flood holds up another client")
	}
	// A call that timed out still holds its socket, and so its slot.
	s.Abort()
	askers.Wait()
	if s.InFlight() != MaxInFlight/2 {
		t.Errorf("%d in flight after the timeout", s.InFlight())
	}
	close(release)
}

func TestLimitsOfAnAnswer(t *testing.T) {
	chain := func(n int) *dns.Msg {
		m, name := replyWith("0.", dns.TypeAAAA, 1), "0."
		for i := range n {
			target := strconv.Itoa(i+1) + "."
			m.Answer, name = append(m.Answer, &dns.CNAME{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeCNAME, Class: dns.ClassINET}, Target: target}), target
		}
		return m
	}
	addresses := func(n int) *dns.Msg {
		m := replyWith("0.", dns.TypeAAAA, 1)
		for i := range n {
			m.Answer = append(m.Answer, &dns.AAAA{Hdr: dns.RR_Header{Name: "0.", Rrtype: dns.TypeAAAA, Class: dns.ClassINET}, AAAA: net.ParseIP("2600::" + strconv.Itoa(i))})
		}
		return m
	}
	for m, want := range map[*dns.Msg]Status{
		chain(MaxChain): Answered, chain(MaxChain + 1): Failed, addresses(MaxAddresses): Answered, addresses(MaxAddresses + 1): Failed,
		replyWith("other.", dns.TypeAAAA, 1): Failed,
	} {
		if got := read(m, "0.", dns.TypeAAAA); got.Status != want || want == Failed && got.Served > 0 {
			t.Errorf("%d records: got status %d with %d addresses, want status %d", len(m.Answer), got.Status, got.Served, want)
		}
	}
}
