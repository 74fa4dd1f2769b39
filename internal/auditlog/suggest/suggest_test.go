package suggest

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/policy"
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

func suggest(t rapid.TB, opts Options, lines ...string) string {
	hosts, err := Read(auditlog.Input{Stdin: strings.NewReader(strings.Join(lines, "")), Warnings: io.Discard}, opts)
	var out strings.Builder
	if err != nil || Print(&out, hosts) != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestSuggestions(t *testing.T) {
	lines := []string{
		line(1, "", "a.github.io", bare), line(1, "", "b.github.io", bare), line(1, "", "c.github.io", bare),
		line(1, "ci", "c.cdn.example", logged), line(1, "ci", "a.cdn.example", logged), line(1, "ci", "b.cdn.example", logged),
		line(1, "ci", "git.example", logged), line(2, "ci", "git.example", logged), line(2, "", "git.example", denial("port_not_allowed")+`,"port":22`),
		line(1, "ci", "named.example", named), line(1, "ci", "since.example", logged), line(2, "ci", "since.example", named),
		line(1, "ci", "rebind.example", logged), line(2, "", "rebind.example", denial("private_ip_range")),
		line(0, "other", "ads.example", denial("domain_denied")), line(1, "ci", "ads.example", logged),
		line(1, "ci", "mixed.example", `"verdict":"strip","reason":"denied_ip_range","matched_rule":"unlisted log"`),
		line(1, "ci", "typo.example", denial("no_such_host")+`,"matched_rule":"unlisted log"`),
		line(1, "ci", "8.8.8.8", bare), line(1, "ci", "*.example", logged), line(1, "ci", "a.example:22", logged), line(1, "ci", ".", logged),
	}
	const want = `# The agents chose these names: read each before you paste it. Then set "unlisted deny".

# For the guard block:
allow a.github.io  # asked 1x
allow b.github.io  # asked 1x
allow c.github.io  # asked 1x

# For profile ci:
allow a.cdn.example  # asked 2x
allow b.cdn.example  # asked 2x
allow c.cdn.example  # asked 2x
allow git.example    # asked 4x, refused on port 22
# 3 of these fit: allow *.cdn.example
# Left out, since it was also refused as domain_denied: ads.example
# Left out, since it was also refused as private_ip_range: rebind.example
`
	if got := suggest(t, Options{}, lines...); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := suggest(t, Options{Profile: "ci"}, lines...); strings.Contains(got, "github") || strings.Contains(got, "allow ads") {
		t.Errorf("for one profile:\n%s", got)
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
	for i := range maxUnlisted + 1 {
		fmt.Fprintf(&log, `{"time":"2027-01-02T09:00:00.000Z","host":"h%d.example",%s}`+"\n", i, bare)
	}
	if hosts, err := Read(auditlog.Input{Stdin: strings.NewReader(log.String())}, Options{}); hosts != nil || err == nil || !strings.Contains(err.Error(), "-since") {
		t.Errorf("got %d hosts, %v", len(hosts), err)
	}
}
