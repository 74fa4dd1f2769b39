package audit_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func validate(t *testing.T, g *rig.Guard, corefile string) {
	t.Helper()
	rig.Must(t, rig.Binary(t, "dnsguard"), "validate", "-conf", rig.WriteFile(t, g.Dir, "Candidate", corefile))
}

func TestObserveSuggestEnforce(t *testing.T) {
	for name, c := range map[string]struct{ observe, enforce string }{
		"a bare guard": {"", "%s\nunlisted deny"},
		"a profile":    {"profile ci {\nfrom 127.0.0.0/8\nunlisted log\n}", "profile ci {\nfrom 127.0.0.0/8\n%s\nunlisted deny\n}"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuard(t)
			workload := func() {
				for _, host := range []string{"API.example", "a.cdn.example", "b.cdn.example", "c.cdn.example"} {
					ask(t, g, host, dns.RcodeSuccess)
				}
			}
			g.Start(t, guardBlock(g, c.observe))
			workload()
			ask(t, g, "rebind.example", dns.RcodeRefused)
			ask(t, g, "typo.example", dns.RcodeNameError)
			g.Stop(t)

			rules := runAudit(t, 0, g.Output(), "suggest")
			if strings.Count(rules, "\nallow ") != 4 || !strings.Contains(rules, "fit: allow *.cdn.example") {
				t.Errorf("want four rules and a wildcard on offer:\n%s", rules)
			}
			corefile := guardBlock(g, fmt.Sprintf(c.enforce, rules))
			validate(t, g, corefile)
			g.Start(t, corefile)
			workload()
			ask(t, g, "new.example", dns.RcodeNameError)
			ask(t, g, "d.cdn.example", dns.RcodeNameError)
			g.Stop(t)
			contains(t, runAudit(t, 0, g.Output(), "suggest"), "No host resolved without a rule")
		})
	}
}

func TestRulesThatNeverFired(t *testing.T) {
	g := newGuard(t)
	policy := []string{
		"deny bad.example idle.example", "deny_cidr 93.184.216.35/32 8.8.8.0/24",
		"deny_file " + rig.WriteFile(t, g.Dir, "ads.txt", "0.0.0.0 ads.example\n0.0.0.0 more.example\n"),
		"deny_file " + rig.WriteFile(t, g.Dir, "idle.txt", "other.example\n"),
		"profile far {", "from 192.0.2.0/24", "allow api.example", "}",
		"profile near {", "allow api.example *.cdn.example:443", "allow_private rebind.example 10.0.0.0/8",
		"allow_file " + rig.WriteFile(t, g.Dir, "list.txt", "new.example\nold.example\n"), "}",
	}
	g.Start(t, guardBlock(g, policy...))
	for _, host := range []string{"api.example", "new.example", "rebind.example", "x.bad.example", "ads.example", "a.cdn.example"} {
		g.Ask(t, host, dns.TypeA)
	}
	g.Stop(t)
	var got []string
	for _, r := range summarise(t, g.Output(), "-conf", rig.WriteFile(t, g.Dir, "Edited", "\n\n"+guardBlock(g, policy...))).NeverFired {
		got = append(got, r.Profile+"/"+regexp.MustCompile(` \(.*|`+regexp.QuoteMeta(g.Dir+"/")).ReplaceAllString(r.Rule, ""))
	}
	slices.Sort(got)
	want := []string{"/deny idle.example", "/deny_cidr 8.8.8.0/24", "/deny_file idle.txt", "far/allow api.example", "near/allow *.cdn.example:443", "near/allow old.example"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHostileNames(t *testing.T) {
	g := newGuard(t)
	g.Start(t, guardBlock(g, "unlisted log", "audit audit.log", "audit_key key"))
	for _, name := range []string{`a\"\010\027[2J\127\155\226\128\174.example`, `\010allow\032*\010}.example`, `{\"time\":\".example`, `a\\.example`} {
		ask(t, g, name, dns.RcodeNameError)
	}
	ask(t, g, "api.example", dns.RcodeSuccess)
	g.Stop(t)
	log := readFile(t, g.Dir, "audit.log")
	rules := runAudit(t, 0, log, "suggest")
	validate(t, g, guardBlock(g, rules))
	for _, text := range []string{log, rules, runAudit(t, 0, log, "report"), runAudit(t, 0, log, "report", "-json"), runAudit(t, 0, log, "tail"), runAudit(t, 0, log, "suggest", "-denied"), verify(t, 0, g, log)} {
		if strings.ContainsFunc(text, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' }) {
			t.Errorf("not printable ASCII: %q", text)
		}
	}
	if summarise(t, log).Decisions != 5 || strings.Count(log, "\n") != 7 || strings.Count(rules, "\nallow ") != 1 {
		t.Errorf("got\n%s\n%s", log, rules)
	}
}

// TestAReleasedLogReadsWhole holds every release to format 1. The first release wrote the sample.
func TestAReleasedLogReadsWhole(t *testing.T) {
	t.Chdir(rig.Root())
	log := readFile(t, "docs", "audit-sample.jsonl")
	if s := summarise(t, log); s.Decisions != 17 || s.Dropped != 41 || len(s.Hosts) != 9 {
		t.Errorf("got %+v", s)
	}
	if lines := runAudit(t, 0, log, "tail"); strings.Count(lines, "\n") != 14 {
		t.Errorf("want 13 decisions and a gap, got\n%s", lines)
	}
	contains(t, runAudit(t, 0, log, "suggest"), "\nallow eu.cdn.example.net ", "\nallow api.example.com:22 ")
	contains(t, runAudit(t, 0, log, "verify", "-key", "docs/audit-sample.key"), "intact: 18 lines")
}

func TestFailOnDenial(t *testing.T) {
	for fields, code := range map[string]int{
		`"verdict":"allow"`:                                    0,
		`"verdict":"deny","reason":"no_such_host"`:             0,
		`"verdict":"deny","reason":"upstream_timeout"`:         0,
		`"verdict":"deny","reason":"domain_not_allowed"`:       1,
		`"verdict":"would_deny","reason":"domain_not_allowed"`: 1,
		`"verdict":"strip","reason":"private_ip_range"`:        1,
		`"event":"gap","count":3`:                              1,
	} {
		contains(t, runAudit(t, code, logLine("a.example", "ann", fields), "report", "-fail-on-denial"), "Decisions: ")
	}
}

func TestFailOnDenialDoesNotPassACompressedLog(t *testing.T) {
	runAudit(t, 2, "\x1f\x8b\x08\x00\n", "report", "-fail-on-denial")
	runAudit(t, 0, "[INFO] Shutting down\n", "report", "-fail-on-denial")
}

func TestFailOnDenialDoesNotPassLinesThatItCannotRead(t *testing.T) {
	const line = `{"time":"2027-01-02T09:00:00.000Z","verdict":"deny","reason":"domain_denied","host":"a.example","count":1}`
	for _, log := range []string{line[:60], fmt.Sprintf(`{"log":%q}`, line), `{"message":` + line + "}"} {
		contains(t, runAudit(t, 1, log, "report", "-json", "-fail-on-denial"), `"damaged_lines":1,`)
	}
	runAudit(t, 0, `{"test":"a","verdict":"pass","host":"runner"}`, "report", "-fail-on-denial")
}

func TestTailFollowsAGuard(t *testing.T) {
	g := newGuard(t)
	g.Start(t, guardBlock(g, "audit audit.log"))
	path := filepath.Join(g.Dir, "audit.log")
	tail := rig.Spawn(t, exec.Command(rig.Binary(t, "dnsguard"), "audit", "tail", path))
	ask(t, g, "api.example", dns.RcodeSuccess)
	tail.Await(t, "api.example")
	must(t, os.Rename(path, path+".1"))
	ask(t, g, "rebind.example", dns.RcodeRefused)
	tail.Await(t, "private_ip_range\n")
	if out := tail.Output(); strings.Count(out, "\n") != 2 || strings.Contains(out, "\x1b") {
		t.Errorf("want two lines with no colour, got %q", out)
	}
}

func TestTheManualShowsWhatTheCommandsPrint(t *testing.T) {
	t.Chdir(rig.Root())
	examples := regexp.MustCompile("(?s)\\$ dnsguard audit ([^\n]*audit-sample[^\n]*)\n(.*?)```").FindAllStringSubmatch(readFile(t, "docs", "audit.md"), -1)
	if len(examples) != 4 {
		t.Fatalf("the manual has %d examples, want one for each command", len(examples))
	}
	for _, example := range examples {
		args, stdin, redirected := strings.Cut(example[1], " < ")
		if redirected {
			stdin = readFile(t, stdin)
		}
		if got := runAudit(t, 0, stdin, strings.Fields(args)...); got != example[2] {
			t.Errorf("%s prints\n%s\nbut the manual has\n%s", example[1], got, example[2])
		}
	}
}

func TestUsage(t *testing.T) {
	sample := filepath.Join(rig.Root(), "docs", "audit-sample.jsonl")
	otherKey := rig.WriteFile(t, t.TempDir(), "key", key)
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{nil, 2, "say report, tail, suggest or verify"},
		{[]string{"reprot"}, 2, "say report, tail, suggest or verify"},
		{[]string{"-h"}, 0, "Usage:"},
		{[]string{"report", "-h"}, 0, "-since WHEN"},
		{[]string{"report", "-since", "1w"}, 2, "24h, 7d"},
		{[]string{"report", "-since", "36500d", sample}, 0, "Needs a look"},
		{[]string{"report", sample, "-since", "2999-01-01"}, 0, "No decisions"},
		{[]string{"report", "-since", "2020-01-01T00:00:00+02:00", sample}, 0, "Needs a look"},
		{[]string{"report", "-conf", "missing", sample}, 2, "missing"},
		{[]string{"report", "-json", "-html", sample}, 2, "not both"},
		{[]string{"report", "-agent", "nobody", "-html", sample}, 0, "-agent nobody"},
		{[]string{"report", "-host", "a.example:22", sample}, 2, "write a.example"},
		{[]string{"report", "-host", "rebind.example", "-profile", "Research", sample}, 0, "Decisions: 3 "},
		{[]string{"tail", "missing.log"}, 2, "missing.log"},
		{[]string{"tail", sample, sample}, 2, "one file"},
		{[]string{"suggest", "-format", "yaml"}, 2, "corefile, list or egresspolicy"},
		{[]string{"suggest", "missing.log"}, 2, "missing.log"},
		{[]string{"verify", sample}, 2, "needs -key"},
		{[]string{"verify", "-key", otherKey, sample}, 1, "no line is sealed with this key"},
	} {
		contains(t, runAudit(t, c.code, "", c.args...), c.want)
	}
}
