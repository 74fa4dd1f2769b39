package auditlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	server = `{"time":"2027-01-02T09:14:22.481Z","verdict":"deny","reason":"domain_denied","host":"a.example","qtype":"A","client":"10.42.1.7",` +
		`"agent_id":"ns/pod","profile":"p","matched_rule":"deny a.example (my (old) list.txt:12)","resolved_ips":["93.184.216.34","::1"],"port":443,"count":3}`
	client = `{"time":"2027-01-02T10:14:22.481123+01:00","level":"WARN","msg":"rejected","verdict":"deny","reason":"scheme_blocked","scheme":"file",` +
		`"tool":"fetch","session_id":"s1","count":1}`
)

func hosts(t *testing.T, text string) (found []string, warnings string) {
	t.Helper()
	var w strings.Builder
	err := Input{Stdin: strings.NewReader(text), Warnings: &w}.Entries(func(e *Entry) error {
		found = append(found, strings.Clone(e.Host))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found, w.String()
}

func TestLinesAsToolsPrintThem(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(server + "\r\n")
	for name, text := range map[string]string{
		"no final newline": server,
		"BOM and CRLF":     "\ufeff" + server + "\r\n\r\n",
		"UTF-16":           wide,
		"kubectl":          "[pod/guard-5d/dnsguard] 2027-01-02T09:14:22.481234567Z " + server + "\n",
		"compose":          "\x1b[36mdnsguard-1  | \x1b[0m" + server + "\n",
		"spaces":           strings.ReplaceAll(server, `":`, `": `),
		"a later field":    strings.Replace(server, `"host"`, `"new":{"host":"b"},"host"`, 1),
		"among others":     ".:53\n[INFO] {\n" + `{"time":"2027-01-02T09:14:22Z","event":"start","version":9}` + "\n" + server,
	} {
		if got, warnings := hosts(t, text); !slices.Equal(got, []string{"a.example"}) || warnings != "" {
			t.Errorf("%s: got %q, %s", name, got, warnings)
		}
	}
}

func TestWarnings(t *testing.T) {
	got, warnings := hosts(t, strings.Repeat("x", 2*audit.MaxLineLen)+server+"\n"+server)
	if len(got) != 1 || !strings.HasPrefix(warnings, "stdin:1: skipped") {
		t.Errorf("a long line: %q, %s", got, warnings)
	}
	got, warnings = hosts(t, server+"\n"+server[:90]+"\n"+strings.Replace(server, "443", `"443"`, 1))
	if len(got) != 1 || warnings != "stdin:2: skipped a torn or damaged audit line (2 in all)\n" {
		t.Errorf("damaged lines: %q, %s", got, warnings)
	}
	if _, warnings = hosts(t, "\x1f\x8b\x08"); !strings.Contains(warnings, "zcat") {
		t.Errorf("no audit lines: %q", warnings)
	}
	if _, warnings = hosts(t, "[INFO] ready\n"); warnings != "stdin has no audit lines as a guard writes them\n" {
		t.Errorf("text with no audit lines: %q", warnings)
	}
}

func TestALineAfterATornOneIsRead(t *testing.T) {
	for cut := 1; cut < len(server); cut++ {
		if got, _ := hosts(t, server[:cut]+server); !slices.Equal(got, []string{"a.example"}) {
			t.Errorf("after %q: got %q", server[:cut], got)
		}
	}
	if got, warnings := hosts(t, server+server+server); len(got) != 3 || warnings != "" {
		t.Errorf("whole lines: got %q, %s", got, warnings)
	}
	if got, _ := hosts(t, `{"time":"2027-01-02T09:14:22Z","msg":"echo","body":`+server+"}"); got != nil {
		t.Errorf("a line inside another program's: got %q", got)
	}
}

func TestEndlessInputWarnsAtOnce(t *testing.T) {
	var warnings strings.Builder
	var before string
	err := Input{Stdin: strings.NewReader(server[:90] + "\n" + server), Warnings: &warnings, Endless: true}.Entries(func(*Entry) error {
		before = warnings.String()
		return nil
	})
	if want := "stdin: skipped a torn or damaged audit line\n"; err != nil || before != want || warnings.String() != want {
		t.Errorf("got %q, then %q, %v", before, &warnings, err)
	}
}

func TestLongTextPrintsCut(t *testing.T) {
	if got := Text(strings.Repeat("a", audit.MaxLineLen)).String(); len(got) != MaxTextLen || !strings.HasSuffix(got, "a...") {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	tag := strings.Repeat("0", 16)
	start := `{"time":"2027-01-02T09:14:22.481Z","event":"start","version":2,"seq":1,"chain":"` + tag + `","prev":"` + tag + `","mac":"` + tag + tag + `"}`
	if err := (Input{Stdin: strings.NewReader(start)}).Entries(nil); !errors.Is(err, ErrVersion) {
		t.Errorf("got %v", err)
	}
}

func TestEntry(t *testing.T) {
	var p Parser
	e := p.Parse([]byte(server))
	rule := verdict.Rule{Directive: verdict.RuleDeny, Pattern: "a.example", Origin: verdict.Origin{File: "my (old) list.txt"}}
	if e.Form != Decision || e.Who() != "ns/pod" || e.Matched() != rule {
		t.Errorf("got %+v, %+v", e, e.Matched())
	}
	at := e.Time
	if e = p.Parse([]byte(client)); e.Form != ClientDecision || e.Who() != "s1" || !e.Time.Truncate(time.Millisecond).Equal(at) {
		t.Errorf("got %+v", e)
	}
	line := []byte(server)
	if n := testing.AllocsPerRun(100, func() { p.Parse(line) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// FuzzPlain holds the fast reader to encoding/json.
func FuzzPlain(f *testing.F) {
	f.Add(server)
	f.Add(client)
	f.Add(`{"event":"traffic","protocol":"tls","address":"::1","sent":1,"received":18446744073709551615}`)
	f.Add(`{"port":65536,"count":01,"resolved_ips":[],"resolved_ips":["a",]}`)
	f.Fuzz(func(t *testing.T, line string) {
		new(Parser).Parse([]byte(line))
		var fast, slow Fields
		// The fast reader passes on bytes that JSON forbids; Text makes them harmless.
		if !fast.readPlain(line) || !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' }) {
			return
		}
		if err := json.Unmarshal([]byte(line), &slow); err != nil || !reflect.DeepEqual(fast, slow) {
			t.Errorf("%s\nfast %+v\nslow %+v, %v", line, fast, slow, err)
		}
	})
}

func TestProgress(t *testing.T) {
	var terminal bytes.Buffer
	p := &progress{terminal: &terminal, total: 4e6, next: time.Now().Add(time.Hour)}
	_, _ = p.Write(make([]byte, 1e6))
	p.erase()
	p.next = time.Time{}
	_, _ = p.Write(make([]byte, 1e6))
	p.erase()
	if want := eraseLine + "read 2 MB of 4 (50%)" + eraseLine; terminal.String() != want {
		t.Errorf("got %q, want %q", &terminal, want)
	}
}
