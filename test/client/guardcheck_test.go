package client_test

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding/unicode"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func guardcheck(t *testing.T, stdin string, args ...string) rig.Result {
	t.Helper()
	return rig.Run(t, stdin, rig.Binary(t, "guardcheck"), args...)
}

func TestGuardcheckURLs(t *testing.T) {
	t.Setenv(client.ServerEnv, rig.StartGuard(t, rig.NewUpstream(t, records), allowlist).Addr)
	for url, want := range urlRows {
		runs := []rig.Result{guardcheck(t, "", "-json", url)}
		if text, _ := json.Marshal([]string{url}); strings.HasPrefix(url, "http") {
			runs = append(runs, guardcheck(t, string(text), "-json", "-scan"))
		}
		for _, got := range runs {
			var first client.Reason
			for line := range strings.Lines(got.Stdout) {
				var v struct{ Reason client.Reason }
				if err := json.Unmarshal([]byte(line), &v); err != nil {
					t.Fatal(err)
				}
				first = cmp.Or(first, v.Reason)
			}
			if got.Stdout == "" || first != want || got.Code != min(len(want), 1) {
				t.Errorf("%s: got %+v, want %q", url, got, want)
			}
		}
	}
}

func TestGuardcheck(t *testing.T) {
	upstream := rig.NewUpstream(t, records+"empty.test. 60 TXT a")
	t.Setenv(client.ServerEnv, rig.StartGuard(t, upstream, "guard").Addr)
	const allowed = "allow example.com:443 93.184.216.34\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`"https://example.com"`)
	for _, row := range []struct {
		args, stdin    string
		stdout, stderr string
		code           int
	}{
		{args: "Example.COM. example.com:443", stdout: "allow example.com 93.184.216.34\n" + allowed},
		{args: "rebind.test example.com:443", stdout: "deny rebind.test private_ip_range\n" + allowed, code: 1},
		{args: "example.com:22 [::1]:80", stdout: "deny example.com:22 port_not_allowed\ndeny [::1]:80 ip_literal_blocked\n", code: 1},
		{args: "http://169.254.169.254/", stdout: "deny 169.254.169.254:80 ip_literal_blocked\n", code: 1},
		{args: "http:example.com a\x1b[2J", stdout: "deny - unparseable_url\ndeny - domain_not_allowed\n", code: 1},
		{args: "-- -doctor", stdout: "deny -doctor no_such_host\n", code: 1},
		{args: "empty.test rebind.test", stdout: "deny empty.test empty_answer\ndeny rebind.test private_ip_range\n", code: 2},
		{args: "-json example.com rebind.test", code: 1, stdout: `{"verdict":"allow","host":"example.com","addrs":["93.184.216.34"]}
{"verdict":"deny","host":"rebind.test","reason":"private_ip_range"}
`},
		{args: "-server " + upstream.Addr + " example.com", stdout: "deny example.com guard_unreachable\n", stderr: "not a verdict", code: 2},
		{args: "-server " + upstream.Addr + " a.test", stdout: "deny a.test guard_unreachable\n", stderr: "dnsguard is running there", code: 2},
		{args: "-scan", stdin: `"^https://a\\.example/"`, stdout: "deny a:443 no_such_host\n", code: 1},
		{args: "-scan", stdin: `{"no": "links"}`},
		{args: "-scan", stdin: "\ufeff\"https://example.com\"\r\n", stdout: allowed},
		{args: "-scan", stdin: utf16, stdout: allowed},
		{args: "-scan", stdin: strings.Repeat(" ", client.MaxJSONBytes) + "1", stdout: "deny - input_too_large\n", code: 1},
		{args: "-scan", stdin: "https://example.com", stderr: "standard input is not JSON", code: 2},
		{args: "ssh://git@example.com/a", stdout: "deny example.com scheme_blocked\n", stderr: "pass -any-scheme", code: 1},
		{args: "-any-scheme ssh://git@example.com/a SSH://Example.com:443 https://example.com", stdout: "deny example.com:22 port_not_allowed\n" + allowed + allowed, code: 1},
		{args: "-any-scheme postgres://u:secret@rebind.test:443/db?sslmode=require", stdout: "deny rebind.test:443 private_ip_range\n", code: 1},
		{args: "-any-scheme odd://example.com", stdout: "deny - scheme_blocked\n", stderr: "write one in the URL", code: 1},
		{args: "-any-scheme postgres://example.com:443/?ho%73t=a.test postgres://example.com:443#@a.test postgres://a.test,example.com:443 ssh://u@a.test@example.com:443",
			stdout: strings.Repeat("deny - unparseable_url\n", 4), code: 1},
		{args: "-any-scheme -scan", stderr: "is for targets", code: 2},
		{args: "93.184.216.34:22", stdout: "deny 93.184.216.34:22 ip_literal_blocked\n", stderr: `allow it with "allow NAME:22"`, code: 1},
		{args: "10.0.0.5:22", stdout: "deny 10.0.0.5:22 ip_literal_blocked\n", stderr: `"allow_private NAME:22 10.0.0.5"`, code: 1},
		{args: "localhost:3000", stdout: "deny localhost:3000 domain_denied\n", stderr: `"allow_literal 127.0.0.1 3000"`, code: 1},
		{args: "-version", stdout: "guardcheck dev\n"},
		{args: "", stderr: "Usage", code: 2},
		{args: "-scan example.com", stderr: "Usage", code: 2},
		{args: "-scan -doctor", stderr: "Usage", code: 2},
		{args: "example.com -json", stderr: "put flags first", code: 2},
	} {
		got := guardcheck(t, row.stdin, strings.Fields(row.args)...)
		if got.Stdout != row.stdout || got.Code != row.code || !strings.Contains(got.Stderr, row.stderr) || row.stderr == "" && got.Stderr != "" {
			t.Errorf("guardcheck %q: got %+v", row.args, got)
		}
	}
}

func TestScanSaysThatTimeRanOut(t *testing.T) {
	server := rig.NewUpstream(t, "")
	server.SetScript(func(query, _ *dns.Msg, _ bool) *dns.Msg {
		name := query.Question[0].Name
		if !strings.HasPrefix(name, "quick") {
			return nil
		}
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeTXT, Class: dns.ClassCHAOS}, Txt: []string{"verdict=deny", "reason=domain_denied"}}}
		return reply
	})
	// The denial comes first, and must not hide why the other host has no verdict.
	got := guardcheck(t, `["https://quick.test", "https://slow.test"]`, "-server", server.Addr, "-timeout", "3s", "-scan")
	if got.Code != 2 || !strings.Contains(got.Stdout, "slow.test:443 upstream_timeout") || !strings.Contains(got.Stderr, "time ran out after 3s, with 1 of 2 hosts checked") {
		t.Errorf("got %+v", got)
	}
}

func TestGuardcheckStaysSmall(t *testing.T) {
	deps := rig.Must(t, "go", "list", "-C", rig.Root(), "-deps", "./client", "./cmd/guardcheck")
	for _, heavy := range []string{"coredns", "prometheus", "modelcontextprotocol"} {
		if strings.Contains(deps, heavy) {
			t.Errorf("the client imports %s", heavy)
		}
	}
}
