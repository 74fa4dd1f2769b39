package engine

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

const decideZone = `
both.test. 60 A 93.184.216.34
both.test. 60 AAAA 2606:2800::1
both.test. 90 TXT hello
both.test. 60 HTTPS 1 . alpn=h3,h2 ech=AAAA ipv4hint=10.0.0.5
four.test. 600 A 93.184.216.34
six.test. 60 AAAA 2606:2800::1
mixed.test. 60 A 93.184.216.34
mixed.test. 60 AAAA fd00::1
db.test. 60 A 10.0.0.5
db.test. 60 AAAA fd00::5
text.test. 60 TXT hello
www.test. 60 CNAME edge.test.
edge.test. 60 CNAME both.test.
other.test. 60 CNAME both.test.
dangling.test. 60 CNAME missing.test.
vpn.test. 60 L32 1 10.0.0.5
vpn.test. 60 L32 2 93.184.216.34
hidden.test. 60 L32 1 10.0.0.5
`

// decider is an engine in front of a zone. Names that start with "fail" get SERVFAIL, and with "silent" nothing.
type decider struct {
	*Engine
	t      *testing.T
	grants *grants.Table

	mu    sync.Mutex
	zone  rig.Zone
	asked []string
}

// withDecider runs a test on a fake clock. Rules are lines of a guard block, between semicolons.
func withDecider(t *testing.T, rules string, test func(d *decider)) {
	synctest.Test(t, func(t *testing.T) {
		d := &decider{t: t, grants: grants.New(grants.MaxBytes), zone: rig.NewZone(t, decideZone)}
		s := d.settingsOf(rules)
		d.Engine = New(s, cache.NewStore(cache.Options{
			MinTTL: s.Config.MinTTL, MaxTTL: s.Config.MaxTTL, Timeout: s.Config.Timeout, MaxHosts: s.Config.MaxHosts,
			Exchange: d.exchange, Observe: func(time.Duration) {},
		}))
		defer time.Sleep(time.Minute)
		test(d)
	})
}

func (d *decider) settingsOf(rules string) *Settings {
	var lines []*config.Line
	into := &lines
	for text := range strings.SplitSeq(rules, ";") {
		line, err := config.ParseLine(text, verdict.Origin{File: "rules", Line: 1})
		if err != nil {
			d.t.Fatal(err)
		}
		if line.Word != "profile" {
			*into = append(*into, line)
			continue
		}
		lines, line.Block = append(lines, line), []*config.Line{}
		into = &line.Block
	}
	conf, err := config.Parse(lines, verdict.Origin{}, "")
	if err != nil {
		d.t.Fatal(err)
	}
	return &Settings{Config: conf, Policy: policy.Compile(&conf.Policy, nil), Grants: d.grants}
}

func (d *decider) exchange(ctx context.Context, q cache.Query) (*dns.Msg, error) {
	d.mu.Lock()
	d.asked = append(d.asked, q.Name+" "+dns.Type(q.Type).String())
	reply := d.zone.Reply(new(dns.Msg).SetQuestion(q.Name, q.Type))
	d.mu.Unlock()
	reply.Ns = rig.Records(d.t, "test. 120 SOA ns.test. admin.test. 1 2 3 4 120")
	switch {
	case strings.HasPrefix(q.Name, "fail"):
		reply.Rcode = dns.RcodeServerFailure
	case strings.HasPrefix(q.Name, "silent"):
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return reply, nil
}

// heard returns what upstream was asked since the last call.
func (d *decider) heard() string {
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	asked := slices.Compact(slices.Sorted(slices.Values(d.asked)))
	d.asked = nil
	return strings.Join(asked, ", ")
}

// expect decides each line "[@CLIENT] NAME TYPE => VERDICT" in turn. The types VERDICT and DIAL are a CH TXT query and Judge.
func (d *decider) expect(story string) {
	d.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(story)) {
		question, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		words, client := strings.Fields(question), Client{Addr: netip.MustParseAddr("192.0.2.1")}
		if addr, ok := strings.CutPrefix(words[0], "@"); ok {
			words, client.Addr = words[1:], netip.MustParseAddr(addr)
		}
		var v Verdict
		switch words[1] {
		case "DIAL":
			target, _ := verdict.ParseTarget(words[0])
			d.Judge(client, target, &v)
		case "VERDICT":
			d.Decide(&Question{Client: client, Name: words[0], Type: dns.TypeTXT, Class: dns.ClassCHAOS}, &v)
		default:
			d.Decide(&Question{Client: client, Name: words[0], Type: dns.StringToType[words[1]], Class: dns.ClassINET}, &v)
		}
		if got := describe(&v); got != want {
			d.t.Errorf("%s\n got %s\nwant %s", question, got, want)
		}
	}
}

// describe returns the outcome, the reason, the TTL and all that the client is told.
func describe(v *Verdict) string {
	words := []string{v.Outcome.String(), string(v.Reason), fmt.Sprint(v.TTL.Seconds()), string(v.Pointer)}
	for _, target := range v.Chain {
		words = append(words, ">"+target)
	}
	for _, addr := range v.Addrs {
		words = append(words, addr.String())
	}
	message, _ := new(dns.Msg).SetQuestion(dns.Fqdn(v.Host), dns.TypeA).Pack()
	for at, all := len(message), slices.Concat(message, v.Records); at < len(all); {
		rr, end, err := dns.UnpackRR(all, at)
		if err != nil {
			return err.Error()
		}
		words, at = append(words, "["+rr.Header().Name+" "+strings.TrimPrefix(rr.String(), rr.Header().String())+"]"), end
	}
	if v.SOA != nil {
		words = append(words, "SOA")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct{ rules, story, heard string }{
		"addresses": {"unlisted allow", `
			both.test A => allow 60 93.184.216.34
			both.test AAAA => allow 60 2606:2800::1
			both.test:443 VERDICT => allow 60 93.184.216.34 2606:2800::1
			both.test:22 DIAL => deny port_not_allowed 30`, "both.test. A, both.test. AAAA"},
		"negative answers": {"unlisted allow", `
			four.test AAAA => allow 120 SOA
			four.test A => allow 600 93.184.216.34
			www.test MX => allow 60 >edge.test >both.test SOA
			missing.test A => deny no_such_host 120 SOA
			dangling.test A => deny no_such_host 60 >missing.test SOA
			dangling.test TXT => deny no_such_host 60 >missing.test SOA
			text.test A => deny empty_answer 30`, "*"},
		"failures": {"unlisted allow", `
			fail.test A => deny upstream_error 30
			fail.test TXT => deny upstream_error 30
			silent.test A => deny upstream_timeout 30
			silent.test TXT => deny upstream_timeout 30`, "*"},
		"never upstream": {"deny evil.test", `
			x.evil.test TXT => deny domain_denied 30
			localhost A => deny domain_denied 30
			both.test ANY => deny qtype_blocked 30
			a.cluster.local A => deny search_suffix 30
			10.0.0.5 VERDICT => deny ip_literal_blocked 30
			5.0.0.10.in-addr.arpa PTR => deny private_ip_range 30
			abc.onion A => deny no_such_host 30
			invalid TXT => deny no_such_host 30
			a.invalid:443 DIAL => deny no_such_host 30
			_dns.resolver.arpa SVCB => allow 30
			resolver.arpa A => allow 30
			resolver.arpa VERDICT => deny no_such_host 30`, ""},
		"special names that go upstream": {"unlisted allow", `
			a.example TXT => deny no_such_host 30
			a.home.arpa TXT => deny no_such_host 30
			a.internal TXT => deny no_such_host 30
			a.local TXT => deny no_such_host 30
			notonion TXT => deny no_such_host 30`, "a.example. TXT, a.home.arpa. TXT, a.internal. TXT, a.local. TXT, notonion. TXT"},
		"refuse": {"deny edge.test", `
			mixed.test A => deny private_ip_range 30
			www.test A => deny domain_denied 30
			www.test TXT => deny domain_denied 30
			www.test CNAME => deny domain_denied 30`, "*"},
		"strip": {"action strip", `
			mixed.test A => strip private_ip_range 60 93.184.216.34
			mixed.test AAAA => strip private_ip_range 60
			db.test A => deny private_ip_range 30`, "*"},
		"log": {"unlisted log", `
			both.test TXT => would_deny domain_not_allowed 90 [both.test. "hello"]
			db.test A => deny private_ip_range 30`, "*"},
		"one entry, judged for each client": {"profile vpn;from 192.0.2.2;allow_private vpn.test 10.0.0.0/8;profile web;from 192.0.2.1;unlisted allow", `
			vpn.test L32 => strip private_ip_range 60 [vpn.test. 2 93.184.216.34]
			@192.0.2.2 vpn.test L32 => allow 60 [vpn.test. 1 10.0.0.5] [vpn.test. 2 93.184.216.34]
			@192.0.2.3 vpn.test L32 => deny client_not_allowed 30
			hidden.test L32 => strip private_ip_range 60`, "hidden.test. L32, vpn.test. L32"},
		"HTTPS":       {"unlisted allow", `both.test HTTPS => allow 60 [both.test. 1 . alpn="h3,h2" ech="AAAA"]`, "*"},
		"HTTPS fence": {"fence", `both.test HTTPS => allow 60 [both.test. 1 . alpn="h2"]`, "*"},
		"gateway": {"gateway 10.96.0.9;deny edge.test;profile own;from 192.0.2.2;direct;unlisted allow;profile all;from 192.0.2.1;unlisted allow;allow_private db.test 10.0.0.0/8 fd00::/8", `
			other.test A => allow 60 10.96.0.9
			other.test AAAA => allow 60
			six.test A => allow 60 10.96.0.9
			other.test:443 VERDICT => allow 60 10.96.0.9
			other.test:443 DIAL => allow 60 93.184.216.34 2606:2800::1
			both.test HTTPS => allow 60 [both.test. 1 . alpn="h2"]
			db.test AAAA => allow 60 fd00::5
			mixed.test A => deny private_ip_range 30
			www.test A => deny domain_denied 30
			missing.test A => deny no_such_host 120 SOA
			@192.0.2.2 other.test A => allow 60 >both.test 93.184.216.34
			@192.0.2.2 both.test HTTPS => allow 60 [both.test. 1 . alpn="h3,h2" ech="AAAA"]`, "*"},
		"gateway of both families": {"gateway 10.96.0.9 fd00::9", `
			four.test AAAA => allow 600 fd00::9
			four.test VERDICT => allow 600 10.96.0.9 fd00::9`, "*"},
		"CNAME targets": {"profile other;from 192.0.2.2;profile web;allow www.test", `
			both.test A => deny domain_not_allowed 30
			www.test TXT => allow 60 [www.test. edge.test.] [edge.test. both.test.] [both.test. "hello"]
			edge.test TXT => allow 60 [edge.test. both.test.] [both.test. "hello"]
			both.test TXT => allow 60 [both.test. "hello"]
			edge.test A => allow 60 >both.test 93.184.216.34
			both.test MX => allow 60 SOA
			both.test CNAME => allow 30
			both.test VERDICT => deny domain_not_allowed 30
			both.test:443 DIAL => deny domain_not_allowed 30
			@192.0.2.2 both.test A => deny domain_not_allowed 30`, "www.test. A, www.test. AAAA, www.test. MX, www.test. TXT"},
		"the target of a CNAME query": {"allow www.test", `
			www.test CNAME => allow 60 [www.test. edge.test.]
			edge.test AAAA => allow 60 >both.test 2606:2800::1`, "www.test. A, www.test. AAAA, www.test. CNAME"},
		"reverse lookups": {"allow both.test;allow_private db.test 10.0.0.0/8 fd00::/8", `
			5.0.0.10.in-addr.arpa PTR => deny domain_not_allowed 30
			db.test A => allow 60 10.0.0.5
			5.0.0.10.in-addr.arpa PTR => allow 30 db.test
			5.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.0.d.f.ip6.arpa PTR => allow 30 db.test
			5.0.0.10.in-addr.arpa TXT => deny domain_not_allowed 30
			6.0.0.10.in-addr.arpa PTR => deny domain_not_allowed 30
			@192.0.2.2 5.0.0.10.in-addr.arpa PTR => deny domain_not_allowed 30`, "db.test. A, db.test. AAAA"},
	} {
		t.Run(name, func(t *testing.T) {
			withDecider(t, c.rules, func(d *decider) {
				d.expect(c.story)
				if heard := d.heard(); c.heard != "*" && heard != c.heard {
					d.t.Errorf("upstream heard %s", heard)
				}
			})
		})
	}
}

func TestNewRulesBindCachedAnswers(t *testing.T) {
	withDecider(t, "allow www.test;allow_private db.test 10.0.0.0/8 fd00::/8", func(d *decider) {
		d.expect("www.test A => allow 60 >edge.test >both.test 93.184.216.34\ndb.test A => allow 60 10.0.0.5")
		d.heard()
		d.Configure(d.settingsOf("allow db.test"))
		time.Sleep(59 * time.Second)
		d.expect(`
			www.test A => deny domain_not_allowed 30
			both.test A => deny domain_not_allowed 30
			5.0.0.10.in-addr.arpa PTR => deny domain_not_allowed 30`)
		if heard := d.heard(); heard != "" {
			d.t.Errorf("a denied name was refreshed: %s", heard)
		}
		d.expect("db.test A => deny private_ip_range 30")
	})
}

func TestCNAMETargetFollowsItsHost(t *testing.T) {
	withDecider(t, "allow other.test", func(d *decider) {
		d.expect("other.test MX => allow 60 >both.test SOA")
		d.zone = rig.NewZone(d.t, "other.test. 60 A 9.9.9.9\nother.test. 60 TXT forged")
		d.expect("both.test A => deny domain_not_allowed 30\nboth.test TXT => deny domain_not_allowed 30")
	})
	withDecider(t, "allow other.test", func(d *decider) {
		d.expect("other.test A => allow 60 >both.test 93.184.216.34")
		time.Sleep(2 * time.Minute)
		d.expect("both.test A => deny domain_not_allowed 30")
	})
}

func TestHitsAndMisses(t *testing.T) {
	withDecider(t, "deny evil.test", func(d *decider) {
		for i, want := range []CacheUse{Miss, Hit, Unused} {
			var v Verdict
			q := &Question{Name: []string{"both.test", "both.test", "evil.test"}[i], Type: dns.TypeHTTPS, Class: dns.ClassINET}
			q.Addr = netip.MustParseAddr("192.0.2.1")
			atOnce := d.TryDecide(q, time.Now(), &v)
			d.Decide(q, &v)
			if v.Cache != want || atOnce == (want == Miss) {
				d.t.Errorf("query %d: use %d, want %d; at once: %v", i, v.Cache, want, atOnce)
			}
		}
	})
}

func FuzzParseReverse(f *testing.F) {
	for _, addr := range []string{"10.1.2.3", "fd12:3456::abcd"} {
		name, _ := dns.ReverseAddr(addr)
		f.Add(strings.TrimSuffix(name, "."), addr)
	}
	f.Add("0/25.2.1.10.in-addr.arpa", "")
	f.Fuzz(func(t *testing.T, name, text string) {
		if addr, ok := parseReverse(name); ok && !addr.Is4In6() {
			if back, _ := dns.ReverseAddr(addr.String()); !strings.EqualFold(back, name+".") {
				t.Errorf("%s is read as %s", name, addr)
			}
		}
		if back, err := dns.ReverseAddr(text); err == nil {
			if addr, _ := parseReverse(strings.TrimSuffix(back, ".")); addr != netip.MustParseAddr(text).Unmap() {
				t.Errorf("%s is read as %s", back, addr)
			}
		}
	})
}
