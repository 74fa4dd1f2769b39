package audit

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

var testKey = []byte("0123456789abcdef0123456789abcdef")

// line is an audit line as encoding/json reads it.
type line struct {
	Time                         time.Time
	Verdict, Reason, Host, Event string
	Rule                         string   `json:"matched_rule"`
	Resolved                     []string `json:"resolved_ips"`
	Count, Seq, Sent, Received   uint64
	Chain                        string
}

func parse(t testing.TB, text []byte) (lines []line) {
	t.Helper()
	for raw := range bytes.Lines(text) {
		var l line
		if err := json.Unmarshal(raw, &l); err != nil {
			t.Fatalf("%q: %v", raw, err)
		}
		lines = append(lines, l)
	}
	return lines
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "audit.log") }

func mustOpen(t testing.TB, c Config) *Log {
	t.Helper()
	return mustJoin(t, new(Outputs), c)
}

func mustJoin(t testing.TB, o *Outputs, c Config) *Log {
	t.Helper()
	l, err := o.Open(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func mustClose(t testing.TB, l *Log) {
	t.Helper()
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
}

func allowed(host string) *verdict.Decision {
	return &verdict.Decision{
		Outcome: verdict.Allow, Host: host, Qtype: "A", Client: netip.MustParseAddr("10.42.1.7"),
		Rule:     verdict.Rule{Directive: verdict.RuleUnlisted, Pattern: "allow"},
		Resolved: []netip.Addr{netip.MustParseAddr("93.184.216.34")},
	}
}

func denied(host string) *verdict.Decision {
	d := allowed(host)
	d.Outcome, d.Reason, d.Agent, d.Profile = verdict.Deny, verdict.PrivateIPRange, "agents/research-7f3a", "research"
	d.Rule = verdict.Rule{Directive: verdict.RuleBaseline, Pattern: "10.0.0.0/8"}
	d.Resolved = append(d.Resolved, netip.MustParseAddr("10.0.0.5"))
	return d
}

func TestFirstLineAtOnceAndRepeatsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := mustOpen(t, Config{Path: path})
		for range 10 {
			l.Record(denied("rebind.example"), time.Now())
			time.Sleep(time.Second)
		}
		const rest = `Z","verdict":"deny","reason":"private_ip_range","host":"rebind.example","qtype":"A","client":"10.42.1.7",` +
			`"agent_id":"agents/research-7f3a","profile":"research","matched_rule":"baseline 10.0.0.0/8",` +
			`"resolved_ips":["93.184.216.34","10.0.0.5"],"count":`
		want := `{"time":"2000-01-01T00:00:00.000` + rest + "1}\n"
		if got := string(read(t, path)); got != want {
			t.Fatalf("got  %swant %s", got, want)
		}
		time.Sleep(time.Second)
		want += `{"time":"2000-01-01T00:00:01.000` + rest + "9}\n"
		if got := string(read(t, path)); got != want {
			t.Fatalf("got  %swant %s", got, want)
		}
		mustClose(t, l)
		if l.Record(allowed("late.example"), time.Now()) {
			t.Error("a closed log took a decision")
		}
	})
}
