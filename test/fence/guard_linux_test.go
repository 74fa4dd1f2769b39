package fence

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

const (
	guardUID  = 10053
	guardAddr = "127.0.0.1:1053"
)

const records = `
api.test.   60 A     93.0.0.1
api.test.   60 AAAA  2606:2800::1
git.test.   60 A     93.0.0.2
other.test. 60 A     93.0.0.3
www.test.   60 CNAME edge.cdn.test.
edge.cdn.test. 60 A  93.0.0.4
evil.test.  60 A     93.6.6.6
db.test.    60 A     10.96.0.20`

// guard is the binary, run as a sidecar is: as a user of its own, with NET_ADMIN alone.
type guard struct{ rig.Guard }

// corefile returns a whole Corefile whose guard block holds lines. Unless
// they say otherwise, rules also allow port 4443, on which the address decides.
func corefile(lines ...string) string {
	if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, "ports ") }) {
		lines = append(slices.Clip(lines), "ports 80,443,4443")
	}
	return fmt.Sprintf(".:1053 {\nbind 127.0.0.1\nprometheus 127.0.0.1:9153\nguard {\n%s\n}\nforward . %s\n}\n", strings.Join(lines, "\n"), resolver)
}

// fenced is corefile with a fence.
func fenced(lines ...string) string { return corefile(append(lines, "fence")...) }

func newGuard(tb testing.TB) *guard {
	tb.Helper()
	rig.Need(tb, "setpriv")
	return &guard{rig.Guard{Addr: guardAddr, Dir: publicDir(tb)}}
}

func startGuard(tb testing.TB, corefile string) *guard {
	tb.Helper()
	g := newGuard(tb)
	g.start(tb, corefile)
	return g
}

func (g *guard) start(tb testing.TB, corefile string) {
	tb.Helper()
	g.Start(tb, corefile, asUser(guardUID, "net_admin")...)
}

func (g *guard) mustReload(tb testing.TB, corefile string) {
	tb.Helper()
	if !g.Reload(tb, corefile) {
		tb.Fatal("the reload failed")
	}
}

// publicDir is a temporary directory that every user may read.
func publicDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "fence")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// resolve asks for allowed hosts as the agent does, at the upstream's address.
func resolve(tb testing.TB, hosts ...string) {
	tb.Helper()
	for _, host := range hosts {
		if reply := ask(tb, "udp", resolver+":53", rig.Query(host, dns.TypeA)); len(reply.Answer) == 0 {
			tb.Fatalf("%s did not resolve:\n%v", host, reply)
		}
	}
}

func askChaos(tb testing.TB, name string) []string {
	tb.Helper()
	query := rig.Query(name, dns.TypeTXT)
	query.Question[0].Qclass = dns.ClassCHAOS
	reply := ask(tb, "udp", guardAddr, query)
	if len(reply.Answer) != 1 {
		tb.Fatalf("%s gave:\n%v", name, reply)
	}
	return reply.Answer[0].(*dns.TXT).Txt
}

func status(tb testing.TB) verdict.Status {
	tb.Helper()
	s, err := verdict.ParseStatus(askChaos(tb, verdict.StatusQuestion))
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// metric scrapes coredns_guard_fence_NAME as the guard's user, since the test's own is fenced in.
func metric(tb testing.TB, name string) int {
	tb.Helper()
	dialAsGuard := func(_ context.Context, network, addr string) (net.Conn, error) {
		return dialAs(guardUID, nil, network, addr)
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialAsGuard}}
	response, err := client.Get("http://127.0.0.1:9153/metrics")
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	found := regexp.MustCompile(`(?m)^coredns_guard_fence_` + name + ` (\S+)$`).FindSubmatch(page)
	if found == nil {
		tb.Fatalf("there is no metric %s", name)
	}
	value, _ := strconv.ParseFloat(string(found[1]), 64)
	return int(value)
}

type auditLine struct {
	Verdict, Reason, Host, Client string
	Port, Count                   int
	Protocol, Address             string
	AgentID                       string `json:"agent_id"`
	Qtype                         string
}

// blocked returns the guard's audit lines on connections that were denied.
func (g *guard) blocked() (lines []auditLine) {
	for text := range strings.Lines(g.Output()) {
		var line auditLine
		if json.Unmarshal([]byte(text), &line) == nil && line.Verdict == "deny" && line.Qtype == "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// nft runs commands in the pod, as an operator would.
func nft(tb testing.TB, commands string) string {
	tb.Helper()
	rig.Need(tb, "nft")
	r := rig.Run(tb, commands+"\n", "nft", "-f", "-")
	if r.Code != 0 {
		tb.Fatalf("nft %s: %s", commands, r.Stderr)
	}
	return r.Stdout
}
