package test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

const pathRecords = anyHost + `
alias.test. 60 CNAME edge.cdn.example.
edge.cdn.example. 60 A 93.184.216.34
edge.cdn.example. 60 AAAA 2606:2800:220:1::1
edge.cdn.example. 60 HTTPS 1 . alpn=h3,h2 ipv4hint=10.0.0.5
mixed.test. 60 A 93.184.216.34
mixed.test. 60 AAAA fd00::1
private.test. 60 A 10.0.0.5
flip.test. 0 A 93.184.216.34
$GENERATE 1-40 big.test. 60 A 93.184.216.$
`

var pathNames = strings.Fields(`a.any.test B.Any.Test listed.any.test alias.test mixed.test private.test big.test missing.test other.example
	a.any.test:22 8.8.8.8:443 vault.cluster.local odd\.one.test localhost . dnsguard:status`)

// somePacket returns a query, which is often odd and sometimes broken.
func somePacket(random *rand.Rand) []byte {
	query := new(dns.Msg).SetQuestion(dns.Fqdn(pathNames[random.IntN(len(pathNames))]), []uint16{dns.TypeA, dns.TypeA, dns.TypeAAAA, dns.TypeTXT, dns.TypeANY, 99, dns.TypeHTTPS}[random.IntN(7)])
	query.Id, query.CheckingDisabled = uint16(random.Uint32()), random.IntN(4) == 0
	if query.Question[0].Qtype == dns.TypeTXT && random.IntN(3) > 0 {
		query.Question[0].Qclass = dns.ClassCHAOS
	}
	if random.IntN(2) == 0 {
		query.SetEdns0([]uint16{0, 600, 1232}[random.IntN(3)], random.IntN(2) == 0)
	}
	packet, _ := query.Pack()
	if random.IntN(5) == 0 {
		return mangle(random, packet)
	}
	return packet
}

var (
	// The TTL counts down between two runs, and the paths may compress a reply differently.
	ttls     = regexp.MustCompile(`\t\d+\tIN\t|ttl=\d+| 86400 \d+`)
	compared = regexp.MustCompile(`(?m)^coredns_(guard_decisions_total|dns_(requests_total|responses_total|do_requests_total|\w+_count)).*$`)
)

// transcript plays one seeded story to a guard, and returns its replies, metrics and audit counts.
func transcript(t *testing.T, addr, plugins, extra string) (lines []string) {
	upstream, metrics := rig.NewUpstream(t, pathRecords), rig.FreeAddr(t)
	g := &rig.Guard{Addr: addr, Dir: t.TempDir(), Upstream: upstream.Addr}
	extra += "\nallow_literal " + strings.Replace(metrics, ":", " ", 1) // A fence holds for this test too.
	corefile := func(rules string) string {
		return g.Block(fmt.Sprintf("prometheus %s\n%s\nguard {\nallow **.test\nallow_literal 8.8.8.8\ndeny_file deny\nmin_ttl 1\n%s\n%s\n}", metrics, plugins, extra, rules))
	}
	replaceList(t, g.Dir, "deny", "none.test\n")
	g.Start(t, corefile(""))
	if off := strings.Contains(g.Output(), "No fast path"); off != (plugins != "") {
		t.Fatalf("the fast path is off: %v", off)
	}
	random := rand.New(rand.NewPCG(5, 6))
	play := func() {
		for range 400 {
			lines = append(lines, exchangePacket(t, []string{"udp", "udp", "tcp"}[random.IntN(3)], addr, somePacket(random)))
		}
		lines = append(lines, g.Ask(t, "flip.test", dns.TypeA).Question[0].Name, reasonOf(g.Ask(t, "listed.any.test", dns.TypeA)))
	}
	play()
	upstream.SetRecords(t, strings.Replace(pathRecords, "0 A 93.184.216.34\n$", "0 A 10.0.0.5\n$", 1))
	time.Sleep(1100 * time.Millisecond)
	if reason := reasonOf(g.Ask(t, "flip.test", dns.TypeA)); reason != "private_ip_range" {
		t.Errorf("after expiry: %q", reason)
	}
	replaceList(t, g.Dir, "deny", "listed.any.test\ncdn.example\n")
	g.Await(t, "Loaded deny: 2 rules")
	play()
	g.Reload(t, corefile("action strip\nrefuse_with nxdomain"))
	play()

	// The normal path counts a query after it has replied, so the last count may lag.
	var counts []string
	rig.Eventually(t, "the metrics to settle", func() bool {
		last := counts
		time.Sleep(100 * time.Millisecond)
		counts = compared.FindAllString(strings.ReplaceAll(scrape(t, metrics), `plugin="acl"`, `plugin="guard"`), -1)
		return slices.Equal(last, counts)
	})
	g.Stop(t)
	audited := map[string]int{}
	for _, line := range auditLines(t, g.Output()) {
		audited[fmt.Sprintf("%s %s %q", line.Verdict, line.Reason, line.Host)] += line.Count
	}
	for _, kind := range slices.Sorted(maps.Keys(audited)) {
		lines = append(lines, fmt.Sprint(kind, audited[kind]))
	}
	return append(lines, counts...)
}

// exchangePacket returns the reply to any packet as text, or "" for one that gets none.
func exchangePacket(t *testing.T, network, addr string, packet []byte) string {
	t.Helper()
	conn, err := dns.Dial(network, addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(packet); err != nil || len(packet) < 12 || packet[2]&0x80 != 0 {
		return ""
	}
	buf := make([]byte, 4096)
	_ = conn.SetReadDeadline(time.Now().Add(rig.Patience))
	n, err := conn.Read(buf)
	var reply dns.Msg
	if err != nil || reply.Unpack(buf[:n]) != nil {
		t.Fatalf("%q: got %q, %v", packet, buf[:n], err)
	}
	return ttls.ReplaceAllString(reply.String(), " ")
}

func comparePaths(t *testing.T, extra string) {
	addr := rig.FreeAddr(t)
	fast, normal := transcript(t, addr, "", extra), transcript(t, addr, "acl", extra)
	for i := range min(len(fast), len(normal)) {
		if fast[i] != normal[i] {
			t.Fatalf("step %d, fast path:\n%s\nnormal path:\n%s", i, fast[i], normal[i])
		}
	}
	if len(fast) != len(normal) || !strings.HasPrefix(fast[len(fast)-1], "coredns_guard_decisions_total") {
		t.Fatalf("the transcripts have %d and %d lines", len(fast), len(normal))
	}
}

func TestFastPathAgreesWithNormalPath(t *testing.T) {
	if runtime.GOOS != "linux" {
		rig.Skip(t, "Linux")
	}
	comparePaths(t, "")
}

func TestFastPathAgreesBehindAFence(t *testing.T) {
	if rig.InNamespace(t) {
		comparePaths(t, "fence")
	}
}

// A connected socket takes only replies from the address that it asked.
func TestWildcardBindRepliesFromTheAddressAsked(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	rig.Must(t, "ip", "addr", "add", "fd00::53/128", "dev", "lo", "nodad")
	g := &rig.Guard{Dir: t.TempDir()}
	g.Start(t, ".:53 {\nguard\nforward . "+rig.NewUpstream(t, anyHost).Addr+"\n}")
	for i, c := range [][2]string{{"127.0.0.1", "127.0.0.53"}, {"127.0.0.9", "127.0.0.1"}, {"::1", "fd00::53"}, {"fd00::53", "::1"}} {
		client := dns.Client{Timeout: rig.Patience, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(c[0])}}}
		for _, qtype := range []uint16{dns.TypeA, dns.TypeA, dns.TypeTXT} { // after a wait, at once, and passed on
			if reply, _, err := client.Exchange(rig.Query(fmt.Sprintf("n%d.any.test", i), qtype), net.JoinHostPort(c[1], "53")); err != nil || len(reply.Answer) != 1 {
				t.Fatalf("from %s to %s: %v, %v", c[0], c[1], reply, err)
			}
		}
		g.Await(t, fmt.Sprintf(`"host":"n%d.any.test","qtype":"A","client":%q`, i, c[0]))
	}
}
