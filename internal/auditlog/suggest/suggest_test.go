package suggest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func line(minute int, profile, host, fields string) string {
	p, _ := json.Marshal(profile)
	h, _ := json.Marshal(host)
	return fmt.Sprintf(`{"time":"2027-01-02T09:%02d:00.000Z","host":%s,"profile":%s,%s}`+"\n", minute, h, p, fields)
}

const (
	logged = `"verdict":"would_deny","reason":"domain_not_allowed","matched_rule":"unlisted log","count":2`
	bare   = `"verdict":"allow","matched_rule":"unlisted allow"`
	named  = `"verdict":"allow","matched_rule":"allow *.example (Corefile:3)"`
)

func denial(reason string) string { return `"verdict":"deny","reason":"` + reason + `"` }

func connection(port int) string { return fmt.Sprintf(`,"protocol":"tcp","port":%d`, port) }

func printAs(t rapid.TB, format Format, opts Options, lines ...string) string {
	found, err := Read(auditlog.Input{Stdin: strings.NewReader(strings.Join(lines, "")), Warnings: io.Discard}, opts)
	var out strings.Builder
	if err == nil {
		err = format.Print(&out, found)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func suggest(t rapid.TB, opts Options, lines ...string) string {
	return printAs(t, Corefile, opts, lines...)
}

func TestSuggestions(t *testing.T) {
	lines := []string{
		line(1, "", "a.github.io", bare), line(1, "", "b.github.io", bare), line(1, "", "c.github.io", bare),
		line(1, "ci", "c.cdn.example", logged), line(1, "ci", "a.cdn.example", logged), line(1, "ci", "b.cdn.example", logged),
		line(1, "ci", "named.example", named), line(1, "ci", "since.example", logged), line(2, "ci", "since.example", named),
		line(1, "ci", "rebind.example", logged), line(2, "", "rebind.example", denial("private_ip_range")),
		line(0, "other", "ads.example", denial("domain_denied")), line(1, "ci", "ads.example", logged),
		line(1, "ci", "typo.example", denial("no_such_host")+`,"matched_rule":"unlisted log"`),
		line(1, "ci", "refused.example", denial("domain_not_allowed")),
		line(1, "ci", "8.8.8.8", bare), line(1, "ci", "*.example", logged), line(1, "ci", "a.example:22", logged), line(1, "ci", ".", logged),
	}
	const want = `# The agents chose these names: read each before you use it.

# In a Corefile, put these and "unlisted deny" in the guard block. As flags, write -allow NAME.
allow a.github.io  # seen 1x
allow b.github.io  # seen 1x
allow c.github.io  # seen 1x

# Put these and "unlisted deny" in profile ci.
allow a.cdn.example  # seen 2x
allow b.cdn.example  # seen 2x
allow c.cdn.example  # seen 2x
# 3 of these fit: allow *.cdn.example
# Left out, since it was also refused as domain_denied: ads.example
# Left out, since it was also refused as private_ip_range: rebind.example
`
	if got := suggest(t, Options{}, lines...); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	var opts Options
	_ = opts.AddProfile("ci")
	if got := suggest(t, opts, lines...); strings.Contains(got, "github") || strings.Contains(got, "allow ads") || strings.Contains(got, "allow rebind") {
		t.Errorf("for one profile:\n%s", got)
	}
}

func TestTheRuleForOneHost(t *testing.T) {
	lookup, refused := logged+`,"qtype":"A"`, denial("port_not_allowed")
	private := func(addrs string) string { return denial("private_ip_range") + `,"resolved_ips":[` + addrs + `]` }
	var scan []string
	for port := range maxPorts + 1 {
		scan = append(scan, refused+connection(port+1))
	}
	for name, c := range map[string]struct {
		host  string
		lines []string
		want  string // "" for no line
	}{
		"the web":                {"h.example", []string{lookup, logged + connection(443)}, "allow h.example  # seen 4x"},
		"SSH alone":              {"h.example", []string{lookup, refused + connection(22)}, "allow h.example:22  # seen 3x; look: opens port 22"},
		"SSH and HTTPS":          {"h.example", []string{logged + connection(443), refused + connection(22)}, "allow h.example:22,443  # seen 3x; look: opens port 22"},
		"any port was open":      {"h.example", []string{bare + connection(8443)}, "allow h.example:8443  # seen 1x; look: opens port 8443"},
		"connections unseen":     {"h.example", []string{lookup, refused + `,"qtype":"VERDICT","port":22`}, "allow h.example:22,80,443  # seen 3x; look: opens port 22"},
		"a refused web port":     {"h.example", []string{named, refused + connection(80)}, "allow h.example:80  # seen 1x; look: opens port 80"},
		"a named host's port":    {"h.example", []string{refused + connection(22), named + connection(443)}, "allow h.example:22  # seen 1x; look: opens port 22"},
		"a port allowed since":   {"h.example", []string{refused + connection(22), named + connection(22)}, ""},
		"a later other refusal":  {"h.example", []string{refused + connection(22), denial("qtype_blocked")}, "allow h.example:22  # seen 2x; look: opens port 22"},
		"a scan":                 {"h.example", scan, "# allow h.example:1-16  # seen 17x; over 16 ports were tried, as in a scan"},
		"named like a directive": {"proxy", []string{lookup}, "allow proxy.  # seen 2x"},
		"allowed to some pods":   {"h.example", []string{lookup, `"verdict":"allow","matched_rule":"allow h.example (EgressPolicy/b/x:1)"`}, "allow h.example  # seen 2x"},
		"SRV":                    {"_ldap._tcp.example", []string{logged + `,"qtype":"SRV"`}, "allow _ldap._tcp.example  # seen 2x; SRV"},
		"refused":                {"h.example", []string{denial("domain_not_allowed")}, "allow h.example  # seen 1x; look: it was refused"},
		"denied":                 {"h.example", []string{denial("domain_not_allowed"), denial("domain_denied")}, ""},
		"private":                {"db.corp", []string{private(`"10.0.0.5","::ffff:10.0.0.6"`) + connection(5432)}, "# allow_private db.corp:5432 10.0.0.5/32 10.0.0.6/32  # seen 1x; a private host"},
		"metadata by name":       {"h.example", []string{private(`"10.0.0.5","169.254.169.254"`)}, ""},
		"loopback by name":       {"h.example", []string{private(`"127.0.0.1"`)}, ""},
		"a Service":              {"db.ns.svc.cluster.local", []string{denial("search_suffix")}, "# allow_service db.ns.svc.cluster.local  # seen 1x; a Service; add :PORT unless it is 80 or 443"},
		"a search list's try":    {"h.example.ns.svc.cluster.local", []string{denial("search_suffix")}, ""},
		"an address":             {"8.8.8.8", []string{denial("connection_blocked") + connection(443)}, "# allow_literal 8.8.8.8 443  # seen 1x; a bare address"},
		"a metadata address":     {"169.254.169.254", []string{denial("connection_blocked") + connection(80)}, ""},
	} {
		var lines []string
		for minute, fields := range c.lines {
			lines = append(lines, line(minute, "", c.host, fields))
		}
		_, got, _ := strings.Cut(suggest(t, Options{Denied: true}, lines...), "-allow NAME.\n")
		if got = strings.TrimSpace(got); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestTheRuleForOneDenialTakesNoPortAway(t *testing.T) {
	for directive, want := range map[verdict.Directive]string{verdict.RuleAllow: "allow a.example:22", verdict.RulePorts: "allow a.example:22,80,443"} {
		d := &verdict.Decision{Host: "a.example", Reason: verdict.PortNotAllowed, Protocol: verdict.TCP, Port: 22, Rule: verdict.Rule{Directive: directive}}
		if got := For(auditlog.EntryOf(d, time.Now())).Line(); got != want {
			t.Errorf("refused by %s: got %q, want %q", directive, got, want)
		}
	}
}

func TestLocalhostIsNotBlamedOnADenyRule(t *testing.T) {
	d := &verdict.Decision{Host: "app.localhost", Reason: verdict.DomainDenied}
	if s := For(auditlog.EntryOf(d, time.Now())); s.Line() != "" || !strings.Contains(s.Note, "allow_literal") {
		t.Errorf("got %+v", s)
	}
}

func TestAReasonCannotWriteARule(t *testing.T) {
	const address = `,"address":"a.example"`
	got := suggest(t, Options{}, line(1, "", "", denial(`x\nallow evil.example`)+address), line(2, "", "", `"verdict":"would_deny","reason":"domain_denied"`+address))
	if strings.Contains(got, "evil") || !strings.Contains(got, "refused as domain_denied: a.example") {
		t.Errorf("got\n%s", got)
	}
}

func TestAPresetIsOffered(t *testing.T) {
	lines := []string{line(1, "", "github.com", bare+connection(22)), line(1, "", "api.github.com", bare)}
	if got := suggest(t, Options{}, lines...); !strings.Contains(got, "# 2 of these are in a preset") || !strings.Contains(got, ": allow @github\n") {
		t.Errorf("got\n%s", got)
	}
	if got := suggest(t, Options{}, append(lines, line(1, "", "github.com", bare+connection(8443)))...); strings.Contains(got, "@github") {
		t.Errorf("a preset that lacks a port was offered:\n%s", got)
	}
}

func TestEgressPolicies(t *testing.T) {
	lines := []string{line(1, "p", "null", bare+`,"agent_id":"123/pod"`), line(1, "p", "git.example", bare+connection(22)+`,"agent_id":"x\"y/pod"`)}
	for i := range api.MaxRules + 1 {
		lines = append(lines, line(1, "p", fmt.Sprintf("h%d.many.example", i), bare+`,"agent_id":"team-a/pod"`))
	}
	var got []string
	names := map[string]bool{}
	for _, text := range strings.Split(printAs(t, EgressPolicy, Options{ByNamespace: true}, lines...), "---\n")[1:] {
		var p api.EgressPolicy
		if err := yaml.UnmarshalStrict([]byte(text), &p); err != nil || p.Kind != api.Kind || names[p.Name] {
			t.Fatalf("%v:\n%s", err, text)
		}
		names[p.Name] = true
		got = append(got, fmt.Sprint(p.Namespace, ":", len(p.Spec.Allow), ":", p.Spec.Allow[0]))
	}
	if want := []string{":1:git.example:22", "123:1:null", "team-a:1000:h0.many.example", "team-a:1:h999.many.example"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACollectorOfDecisions(t *testing.T) {
	c := NewCollector(Options{Denied: true})
	for _, d := range []verdict.Decision{
		{Host: "a.example", Reason: verdict.DomainNotAllowed, Protocol: verdict.TCP, Port: 22},
		{Host: "b.example", Reason: verdict.PrivateIPRange, Resolved: []netip.Addr{netip.MustParseAddr("10.0.0.5")}},
		{Host: "c.example", Reason: verdict.DomainDenied},
		{Host: "d.example", Reason: verdict.NoSuchHost},
		{Host: "e.example.svc.cluster.local", Reason: verdict.SearchSuffix},
		{Host: "e.example", Outcome: verdict.Allow, Rule: verdict.Rule{Directive: verdict.RuleAllow, Pattern: "e.example"}},
	} {
		c.Add(&d, time.Now())
	}
	found, err := c.Result()
	var got []string
	for _, s := range found.Suggestions {
		got = append(got, s.Flag())
	}
	if want := []string{"-allow a.example:22", "-rule 'allow_private b.example 10.0.0.5/32'", ""}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestEveryLineIsACommentOrOneExactRule(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-c1.*:{}"#$\n\x1b ]{0,9}`), rapid.StringMatching(`[ab]\.[ab1]`))
	rapid.Check(t, func(t *rapid.T) {
		out := suggest(t, Options{}, line(1, text.Draw(t, "profile"), text.Draw(t, "host"), logged))
		for l := range strings.Lines(out) {
			code, _, _ := strings.Cut(l, "#")
			if words := strings.Fields(code); len(words) > 0 {
				if p, err := policy.ParsePattern(words[1]); err != nil || len(words) != 2 || words[0] != "allow" || string(p.Host) != words[1] {
					t.Fatalf("%q: %v", l, err)
				}
			}
		}
		if strings.ContainsFunc(out, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' }) {
			t.Fatalf("%q is not printable ASCII", out)
		}
	})
}

func TestTooManyHostsGiveNoRules(t *testing.T) {
	var log strings.Builder
	for i := range maxWanted + 1 {
		fmt.Fprintf(&log, `{"time":"2027-01-02T09:00:00.000Z","host":"h%d.example",%s}`+"\n", i, bare)
	}
	if found, err := Read(auditlog.Input{Stdin: strings.NewReader(log.String())}, Options{}); found.Suggestions != nil || err == nil || !strings.Contains(err.Error(), "-since") {
		t.Errorf("got %d hosts, %v", len(found.Suggestions), err)
	}
}
