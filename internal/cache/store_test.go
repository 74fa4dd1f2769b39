package cache

import (
	"context"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

var flooder, polite = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")

// replyTo answers with those lines of a zone that have the asked type or are a CNAME. "@" is the asked name.
// With none of the type, an SOA goes in the authority section, and a line "NXDOMAIN" sets that code.
func replyTo(q Query, zone string) *dns.Msg {
	m := new(dns.Msg).SetQuestion(q.Name, q.Type)
	for line := range strings.Lines(zone) {
		if strings.TrimSpace(line) == "NXDOMAIN" {
			m.Rcode = dns.RcodeNameError
			continue
		}
		rr, err := dns.NewRR(strings.ReplaceAll(line, "@", q.Name))
		switch {
		case err != nil:
			panic(err)
		case rr.Header().Rrtype == q.Type, rr.Header().Rrtype == dns.TypeCNAME:
			m.Answer = append(m.Answer, rr)
		case rr.Header().Rrtype == dns.TypeSOA:
			m.Ns = append(m.Ns, rr)
		}
	}
	return m
}

// upstream answers from a zone after 20 ms, or after the delay set for a type.
type upstream struct {
	mu     sync.Mutex
	zone   string
	delays map[uint16]time.Duration
	lose   int // so many queries get no reply
	asked  []string
}

const (
	roundTrip = 20 * time.Millisecond
	never     = time.Hour
)

func (u *upstream) exchange(ctx context.Context, q Query) (*dns.Msg, error) {
	u.mu.Lock()
	u.asked = append(u.asked, dns.Type(q.Type).String())
	reply, delay := replyTo(q, u.zone), max(roundTrip, u.delays[q.Type])
	if u.lose > 0 {
		u.lose--
		delay = never
	}
	u.mu.Unlock()
	select {
	case <-time.After(delay):
		return reply, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (u *upstream) set(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
}

// count returns how often a type was asked.
func (u *upstream) count(qtype string) (n int) {
	synctest.Wait()
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, asked := range u.asked {
		if asked == qtype {
			n++
		}
	}
	return n
}

func options(exchange Exchange) Options {
	return Options{MinTTL: 30 * time.Second, MaxTTL: time.Hour, Timeout: 3 * time.Second, MaxHosts: 100, Exchange: exchange, Observe: func(time.Duration) {}}
}

// inBubble runs a test on a fake clock, and lets the store's queries end.
func inBubble(t *testing.T, zone string, test func(t *testing.T, s *Store, u *upstream)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		u := &upstream{zone: zone, delays: map[uint16]time.Duration{}}
		s := NewStore(options(u.exchange))
		defer time.Sleep(time.Minute)
		test(t, s, u)
	})
}

var host = Key{Host: "a.test"}

// ask looks an entry up as the engine does, and returns how long that took.
func ask(s *Store, key Key, want Family) (*Entry, time.Duration) {
	start := time.Now()
	e := s.Get(polite, key, want, start)
	if e == nil {
		e = s.Resolve(polite, key, want)
	}
	return e, time.Since(start)
}

func soa(ttl, minimum int) string {
	return "test. " + strconv.Itoa(ttl) + " SOA ns.test. admin.test. 1 2 3 4 " + strconv.Itoa(minimum)
}

func TestLifetimes(t *testing.T) {
	const s = time.Second
	txt := Key{Host: "a.test", Type: dns.TypeTXT}
	for name, c := range map[string]struct {
		zone string
		key  Key
		want Family
		ttl  time.Duration
	}{
		"TTL 0":                      {"@ 0 A 8.8.8.8", host, IPv4, 30 * s},
		"TTL 60":                     {"@ 60 A 8.8.8.8", host, IPv4, 60 * s},
		"a week":                     {"@ 604800 A 8.8.8.8", host, IPv4, time.Hour},
		"top bit":                    {"@ 2147483648 A 8.8.8.8", host, IPv4, 30 * s},
		"a shorter CNAME":            {"@ 40 CNAME b.test.\nb.test. 600 A 8.8.8.8", host, IPv4, 40 * s},
		"A beside a short SOA":       {"@ 3600 A 8.8.8.8\n" + soa(5, 5), host, IPv4, time.Hour},
		"empty AAAA, short SOA":      {"@ 3600 A 8.8.8.8\n" + soa(5, 5), host, IPv6, 30 * s},
		"empty AAAA, SOA minimum":    {"@ 3600 A 8.8.8.8\n" + soa(900, 100), host, IPv6, 100 * s},
		"empty AAAA, another's SOA":  {"@ 3600 A 8.8.8.8\nx" + soa(900, 900), host, IPv6, 30 * s},
		"NXDOMAIN":                   {"NXDOMAIN\n" + soa(200, 900), host, IPv4, 200 * s},
		"NXDOMAIN for a day":         {"NXDOMAIN\n" + soa(86400, 86400), host, IPv4, time.Hour},
		"NXDOMAIN with no SOA":       {"NXDOMAIN", host, IPv4, 30 * s},
		"both families empty":        {soa(900, 900), host, IPv4, s},
		"TXT":                        {"@ 90 TXT hello", txt, Sole, 90 * s},
		"TXT with TTL 0":             {"@ 0 TXT hello", txt, Sole, 30 * s},
		"no TXT":                     {soa(120, 900), txt, Sole, 120 * s},
		"a failure for another type": {"@ 60 CNAME b.test.\n@ 60 CNAME c.test.", txt, Sole, s},
	} {
		inBubble(t, c.zone, func(t *testing.T, s *Store, _ *upstream) {
			e, _ := ask(s, c.key, c.want)
			if got := e.TTL(c.want, time.Now()); got != c.ttl {
				t.Errorf("%s: lasts %s, want %s", name, got, c.ttl)
			}
			if e := s.table.get(c.key, time.Now().Add(c.ttl-1)); e == nil || !e.answers(c.want, e.Expires.Sub(time.Now().Add(c.ttl-1))) {
				t.Errorf("%s: gone early", name)
			}
			if s.Get(polite, c.key, c.want, time.Now().Add(c.ttl)) != nil {
				t.Errorf("%s: served stale", name)
			}
		})
	}
}

func TestClientsShareOneLookupOfAnyType(t *testing.T) {
	inBubble(t, "@ 60 TXT hello", func(t *testing.T, s *Store, u *upstream) {
		var clients sync.WaitGroup
		for range 50 {
			clients.Go(func() {
				if e, _ := ask(s, Key{Host: "a.test", Type: dns.TypeTXT}, Sole); e.Records(false) == nil {
					t.Error("no records")
				}
			})
		}
		clients.Wait()
		if n := u.count("TXT"); n != 1 {
			t.Errorf("asked %d times", n)
		}
	})
}

func TestLateFamily(t *testing.T) {
	inBubble(t, "@ 60 A 8.8.8.8\n@ 60 AAAA fd00::1", func(t *testing.T, s *Store, u *upstream) {
		u.delays[dns.TypeAAAA] = 900 * time.Millisecond
		e, took := ask(s, host, IPv4)
		if took != roundTrip+familyGrace || len(e.Seen) != 1 {
			t.Fatalf("A came after %s with %v", took, e.Seen)
		}
		if _, took := ask(s, host, Either); took != 0 {
			t.Errorf("a verdict waited %s for IPv6", took)
		}
		if e, _ := ask(s, host, IPv6); len(e.Seen) != 2 {
			t.Errorf("the AAAA client got %v", e.Seen)
		}
		if e, took := ask(s, host, IPv4); len(e.Seen) != 2 || took != 0 || e.TTL(IPv4, time.Now()) > 60*time.Second-800*time.Millisecond {
			t.Errorf("A is then judged on %v, for %s", e.Seen, e.TTL(IPv4, time.Now()))
		}
	})
	inBubble(t, "@ 60 A 8.8.8.8\n@ 60 AAAA 2600::1", func(t *testing.T, s *Store, u *upstream) {
		u.delays[dns.TypeA] = 900 * time.Millisecond
		if _, took := ask(s, host, IPv6); took != roundTrip+familyGrace {
			t.Errorf("AAAA came after %s", took)
		}
		if e, _ := ask(s, host, Either); !e.Has(IPv4) {
			t.Error("a verdict did not wait for IPv4")
		}
	})
	inBubble(t, "NXDOMAIN", func(t *testing.T, s *Store, u *upstream) {
		u.delays[dns.TypeAAAA] = never
		if _, took := ask(s, host, IPv4); took != roundTrip+familyGrace {
			t.Errorf("NXDOMAIN came after %s", took)
		}
	})
}

func TestDroppedFamilyEndsWithTinyTTLs(t *testing.T) {
	inBubble(t, "@ 0 A 8.8.8.8", func(t *testing.T, s *Store, u *upstream) {
		o := options(u.exchange)
		o.MinTTL = 0
		s.Reconfigure(o)
		u.delays[dns.TypeAAAA] = never
		if e, took := ask(s, host, IPv4); !e.Has(IPv4) || took != roundTrip+familyGrace {
			t.Errorf("A came after %s", took)
		}
		if e, took := ask(s, host, IPv6); e.Status(IPv6) != TimedOut || took > o.Timeout {
			t.Errorf("AAAA ended with status %d after %s", e.Status(IPv6), took)
		}
	})
}

func TestEmptyFamilyIsAskedAgainAlone(t *testing.T) {
	inBubble(t, "@ 3600 A 8.8.8.8\n"+soa(5, 5), func(t *testing.T, s *Store, u *upstream) {
		first, _ := ask(s, host, IPv4)
		u.set(func() { u.zone = "@ 3600 A 9.9.9.9\n@ 7200 AAAA 2600::1" })
		time.Sleep(31 * time.Second)
		e, _ := ask(s, host, IPv6)
		if !e.Has(IPv6) || e.Seen[0] != first.Seen[0] || !e.Expires.Equal(first.Expires) || u.count("A") != 1 {
			t.Errorf("got %v until %s after %v", e.Seen, e.Expires, u.asked)
		}
	})
}

func TestSlowAndLossyUpstream(t *testing.T) {
	key := Key{Host: "a.test", Type: dns.TypeTXT}
	for name, c := range map[string]struct {
		lose         int
		delay, took  time.Duration
		asked        int
		wantAnswered bool
	}{
		"one lost": {1, 0, time.Second + roundTrip, 2, true},
		"two lost": {2, 0, 2*time.Second + roundTrip, 3, true},
		"slow":     {0, 2300 * time.Millisecond, 2300 * time.Millisecond, 3, true},
		"dead":     {0, never, 3 * time.Second, 3, false},
	} {
		inBubble(t, "@ 60 TXT hello", func(t *testing.T, s *Store, u *upstream) {
			u.lose, u.delays[dns.TypeTXT] = c.lose, c.delay
			e, took := ask(s, key, Sole)
			if took != c.took || u.count("TXT") != c.asked || (e.Status(Sole) == Answered) != c.wantAnswered {
				t.Errorf("%s: status %d after %s and %d queries", name, e.Status(Sole), took, len(u.asked))
			}
			if s.InFlight() != 0 {
				t.Errorf("%s: a slot was not returned", name)
			}
		})
	}
}

func TestBusyHostNeverWaitsAndStaysPinned(t *testing.T) {
	for _, c := range []struct {
		key  Key
		want Family
		zone string
	}{
		{host, IPv4, "@ 0 A 8.8.8.N"},
		{host, Either, "@ 3600 A 8.8.8.N\n" + soa(5, 5)},
		{host, IPv6, "@ 3600 A 8.8.8.N\n" + soa(5, 5)},
		{Key{Host: "a.test", Type: dns.TypeTXT}, Sole, "@ 30 TXT N"},
		{host, IPv4, "NXDOMAIN"},
	} {
		inBubble(t, strings.Replace(c.zone, ".N", ".0", 1), func(t *testing.T, s *Store, u *upstream) {
			last, _ := ask(s, c.key, c.want)
			since, changes := time.Now(), 0
			for i := range 3000 {
				time.Sleep(100 * time.Millisecond)
				u.set(func() { u.zone = strings.Replace(c.zone, ".N", "."+strconv.Itoa(i%250), 1) })
				e, took := ask(s, c.key, c.want)
				if took != 0 || e.TTL(c.want, time.Now()) <= 0 {
					t.Fatalf("%q: waited %s, with %s left", c.zone, took, e.TTL(c.want, time.Now()))
				}
				if e == last {
					continue
				}
				if time.Since(since) != 30*time.Second {
					t.Fatalf("%q: changed after %s", c.zone, time.Since(since))
				}
				last, since = e, time.Now()
				changes++
			}
			if changes != 10 || len(u.asked) > 22 || s.table.weight != 1 {
				t.Errorf("%q: %d changes, %d queries, weight %d", c.zone, changes, len(u.asked), s.table.weight)
			}
		})
	}
}

func TestIdleHostIsNotRefreshedAndFailedRefreshServesNothingStale(t *testing.T) {
	inBubble(t, "@ 30 A 8.8.8.8", func(t *testing.T, s *Store, u *upstream) {
		ask(s, host, IPv4)
		time.Sleep(time.Minute)
		if u.count("A") != 1 {
			t.Error("an idle host was refreshed")
		}
		first, _ := ask(s, host, IPv4)
		u.set(func() { u.lose = 6 })
		time.Sleep(25 * time.Second)
		for time.Now().Before(first.Expires) {
			if e, _ := ask(s, host, IPv4); e != first {
				t.Fatal("a failed refresh replaced the entry")
			}
			time.Sleep(time.Second)
		}
		if e, took := ask(s, host, IPv4); e == first || took != roundTrip || !e.Has(IPv4) {
			t.Errorf("after expiry: waited %s for %v", took, e.Seen)
		}
	})
}

func TestReconfigure(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Options)
		left   time.Duration
	}{
		"same":          {func(*Options) {}, 3590 * time.Second},
		"new upstream":  {func(o *Options) { o.Source = "other" }, 20 * time.Second},
		"lower max_ttl": {func(o *Options) { o.MaxTTL = time.Minute }, 50 * time.Second},
	} {
		inBubble(t, "@ 3600 A 8.8.8.8", func(t *testing.T, s *Store, u *upstream) {
			ask(s, host, IPv4)
			time.Sleep(10 * time.Second)
			o := options(u.exchange)
			c.change(&o)
			s.Reconfigure(o)
			if e, took := ask(s, host, IPv4); took != 0 || e.TTL(IPv4, time.Now()) != c.left {
				t.Errorf("%s: waited %s, %s left", name, took, e.TTL(IPv4, time.Now()))
			}
		})
	}
	inBubble(t, "NXDOMAIN", func(t *testing.T, s *Store, u *upstream) {
		ask(s, host, IPv4)
		u.set(func() { u.zone = "@ 3600 A 8.8.8.8" })
		late := Key{Host: "late.test"}
		go ask(s, late, IPv4)
		synctest.Wait()
		o := options(u.exchange)
		o.Source = "other"
		s.Reconfigure(o)
		if e, _ := ask(s, host, IPv4); !e.Has(IPv4) {
			t.Error("the old upstream's NXDOMAIN stayed")
		}
		if e, _ := ask(s, late, IPv4); e.TTL(IPv4, time.Now()) != o.MinTTL {
			t.Errorf("what was in flight lasts %s", e.TTL(IPv4, time.Now()))
		}
		o.MaxHosts = 1
		s.Reconfigure(o)
		if s.Len() != 1 {
			t.Errorf("%d entries", s.Len())
		}
	})
}

func TestProbeIsNeverCached(t *testing.T) {
	inBubble(t, "@ 3600 NS a.test.", func(t *testing.T, s *Store, u *upstream) {
		alive := s.Probe(polite)
		u.set(func() { u.lose = 3 })
		if dead := s.Probe(polite); alive != Answered || dead != TimedOut {
			t.Errorf("got status %d, then %d", alive, dead)
		}
	})
}

func TestFloodPushesOutOnlyItsOwnEntries(t *testing.T) {
	big := "@ 60 A 8.8.8.8\n" + strings.Repeat("@ 60 TXT "+strings.Repeat("x", 250)+"\n", 20)
	for _, qtype := range []uint16{0, dns.TypeTXT} {
		inBubble(t, big, func(t *testing.T, s *Store, _ *upstream) {
			for i := range 30 {
				s.Resolve(polite, Key{Host: strconv.Itoa(i)}, IPv4)
			}
			s.Resolve(flooder, host, IPv4)
			for i := range 300 {
				s.Resolve(flooder, Key{Host: "flood" + strconv.Itoa(i), Type: qtype}, IPv4)
				if s.Get(flooder, host, IPv4, time.Now()) == nil {
					t.Fatalf("the flooder's own busy host went after %d names", i)
				}
			}
			for i := range 30 {
				if s.Get(polite, Key{Host: strconv.Itoa(i)}, IPv4, time.Now()) == nil {
					t.Fatalf("host %d of the other client was pushed out", i)
				}
			}
			if want := map[uint16]int{0: 100, dns.TypeTXT: 31 + 69/11}[qtype]; s.Len() != want {
				t.Errorf("type %d: %d entries, want %d", qtype, s.Len(), want)
			}
			for shard := range s.table.shards {
				s.table.sweep(shard, time.Now().Add(time.Hour))
			}
			if s.Len() != 0 || len(s.table.owners) != 0 || s.table.weight != 0 {
				t.Errorf("after expiry: %d entries, %d owners, weight %d", s.Len(), len(s.table.owners), s.table.weight)
			}
		})
	}
}

func TestFloodLeavesRoomInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := NewStore(options(func(_ context.Context, q Query) (*dns.Msg, error) {
			if q.Client == flooder {
				<-release
			}
			return replyTo(q, "@ 60 A 8.8.8.8"), nil
		}))
		var refused atomic.Int64
		for i := range s.maxInFlight {
			go func() {
				if s.Resolve(flooder, Key{Host: strconv.Itoa(i)}, IPv4) == nil {
					refused.Add(1)
				}
			}()
		}
		synctest.Wait()
		if int(refused.Load()) != s.maxInFlight/2 || !s.Overloaded(flooder, host) || s.Overloaded(polite, host) || s.Resolve(polite, host, IPv4) == nil {
			t.Errorf("%d were refused, or the flood holds up another client", refused.Load())
		}
		// A query that timed out still has its socket, and so its slot.
		s.Abort()
		synctest.Wait()
		if s.InFlight() != s.maxInFlight/2 {
			t.Errorf("%d in flight after the timeout", s.InFlight())
		}
		close(release)
		time.Sleep(time.Minute)
	})
}

func TestLargeAnswersInFlightAreBounded(t *testing.T) {
	huge := replyTo(Query{Name: "huge.", Type: dns.TypeTXT}, strings.Repeat("@ 60 TXT x\n", 1000))
	for _, upstreamOnUDP := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			var fetching, overloaded atomic.Int64
			s := NewStore(options(func(_ context.Context, q Query) (*dns.Msg, error) {
				reply := replyTo(q, "@ 60 TXT hello")
				reply.Truncated = upstreamOnUDP && !q.OverTCP
				if q.Name == "huge." && !upstreamOnUDP {
					return huge, nil
				}
				if !reply.Truncated {
					fetching.Add(1)
					time.Sleep(roundTrip)
				}
				return reply, nil
			}))
			s.Resolve(flooder, Key{Host: "huge", Type: dns.TypeTXT}, Sole)
			fetching.Store(0)
			for i := range maxLarge {
				go func() {
					if s.Resolve(flooder, Key{Host: strconv.Itoa(i), Type: dns.TypeTXT}, Sole).Status(Sole) == Overloaded {
						overloaded.Add(1)
					}
				}()
			}
			synctest.Wait()
			if fetching.Load() != maxFetching || overloaded.Load() != maxLarge/2 || s.Len() != 1 {
				t.Errorf("%d are being fetched, %d refused, %d cached", fetching.Load(), overloaded.Load(), s.Len())
			}
			if s.Resolve(polite, Key{Host: "a.test", Type: dns.TypeTXT}, Sole).Status(Sole) != Answered {
				t.Error("another client got no answer")
			}
			time.Sleep(time.Minute)
		})
	}
}
