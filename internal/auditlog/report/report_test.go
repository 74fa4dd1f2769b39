package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func line(minute int, agent, host, fields string) string {
	return fmt.Sprintf(`{"time":"2027-01-02T09:%02d:00.000Z","host":"%s","client":"10.0.0.1","agent_id":"%s",%s}`+"\n", minute, host, agent, fields)
}

const (
	public    = `"verdict":"allow","qtype":"A","matched_rule":"unlisted allow","resolved_ips":["93.184.216.34"],"count":1`
	inward    = `"verdict":"deny","reason":"private_ip_range","matched_rule":"baseline 10.0.0.0/8","resolved_ips":["10.0.0.5"],"count":2`
	connected = `"verdict":"allow","protocol":"tls","port":443,"count":2`
	denied    = `"verdict":"deny","reason":"domain_not_allowed","count":1`
)

func read(t *testing.T, opts Options, lines ...string) *Report {
	t.Helper()
	r, err := Read(auditlog.Input{Stdin: strings.NewReader(strings.Join(lines, "")), Warnings: io.Discard}, opts)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func minute(m int) time.Time { return time.Date(2027, 1, 2, 9, m, 0, 0, time.UTC) }

func TestRebindsGoByTimeNotByPlace(t *testing.T) {
	private := `"verdict":"allow","matched_rule":"allow_private db 10.0.0.0/8","resolved_ips":["10.0.0.5"]`
	r := read(t, Options{Filter: auditlog.Filter{Since: minute(2)}},
		line(1, "a", "in-order", public), line(5, "a", "in-order", inward),
		line(4, "b", "newest-first", inward), line(3, "a", "newest-first", public),
		line(2, "a", "mended", inward), line(3, "a", "mended", public),
		line(0, "a", "old", public), line(1, "a", "old", inward),
		line(2, "a", "db", private), line(3, "b", "db", inward),
		line(2, "a", "never-public", inward))
	want := []Rebind{
		{"in-order", minute(1), minute(5), "a", "baseline 10.0.0.0/8", 2},
		{"newest-first", minute(3), minute(4), "b", "baseline 10.0.0.0/8", 2},
	}
	if !slices.Equal(r.Rebinds, want) || r.Decisions != 13 || !r.From.Equal(minute(2)) {
		t.Errorf("got %+v", r)
	}
}

func TestMetadataAttempts(t *testing.T) {
	r := read(t, Options{},
		line(1, "a", "169.254.169.254", denied), line(1, "a", "fd00:ec2::254", denied), line(1, "a", "metadata.google.internal", denied),
		line(1, "b", "x.example", strings.Replace(inward, `"10.0.0.5"`, `"10.0.0.5","64:ff9b::a9fe:a9fe"`, 1)),
		line(1, "c", "10.0.0.5", denied), line(1, "c", "y.example", inward))
	if len(r.Metadata) != 4 || r.Metadata[0] != (Attempt{"b", "x.example", "64:ff9b::a9fe:a9fe", 2}) {
		t.Errorf("got %+v", r.Metadata)
	}
}

func TestAListOfAddressesFires(t *testing.T) {
	list := func(file string) verdict.Rule {
		return verdict.Rule{Directive: verdict.RuleDeny, Origin: verdict.Origin{File: file}}
	}
	r := read(t, Options{Rules: Rules{"": {list("drop.txt"), list("idle.txt")}}},
		line(1, "a", "a.example", `"verdict":"deny","reason":"denied_ip_range","matched_rule":"deny_cidr 8.8.8.8/32 (drop.txt:1)"`))
	if want := []Unused{{Rule: "deny_file idle.txt"}}; !slices.Equal(r.NeverFired, want) {
		t.Errorf("got %v, want %v", r.NeverFired, want)
	}
}

func TestManyNames(t *testing.T) {
	var lines []string
	for i := range 2 * manyNames {
		n := strconv.Itoa(i)
		lines = append(lines, line(1, "leak", n+"."+n+".evil.co.uk", public), line(1, "leak", "a.b.evil.co.uk", denied),
			line(1, "crawler", "www.site"+n+".co.uk", public), line(1, "crawler", "8.8.8."+n, denied),
			line(1, "busy", "api.example.com", public), line(1, "pod"+n, n+".example.com", public))
	}
	if r := read(t, Options{}, lines...); !slices.Equal(r.ManyNames, []Spread{{"leak", "evil.co.uk", 2*manyNames + 1}}) {
		t.Errorf("got %+v", r.ManyNames)
	}
}

func TestAFloodHidesNothing(t *testing.T) {
	lines := []string{line(0, "a", "turned.example", public), line(0, "a", "reached.example", connected)}
	for i := range 200_000 {
		if lines = append(lines, line(1, "a", "www.flood"+strconv.Itoa(i)+".example", inward)); i > 150_000 && i%50 == 0 {
			lines = append(lines, line(1, "a", "often.example", denied), line(1, "a", strconv.Itoa(i)+".leak.example", denied))
		}
	}
	r := read(t, Options{}, append(lines, line(2, "a", "turned.example", inward))...)
	if top := r.ByHost[0]; top.Name != "often.example" || top.Count < 900 || top.Count > 999 {
		t.Errorf("the most denied host is %+v", top)
	}
	if len(r.Rebinds) != 1 || len(r.ManyNames) != 1 || len(r.Notes) != 2 || r.Hosts[0].Host != "reached.example" || r.ByReason[0].Count != 400_002 {
		t.Errorf("got %+v %+v %q %+v", r.Rebinds, r.ManyNames, r.Notes, r.ByReason)
	}
}

func TestFirstSeenAgreesWithAMap(t *testing.T) {
	var set firstSeen
	want, dice := map[uint64]uint32{}, rand.New(rand.NewPCG(1, 2))
	for range 400_000 {
		hash, second := (1+dice.Uint64N(300_000))*0x9e3779b97f4a7c15, dice.Uint32()
		set.add(hash, second)
		if old, ok := want[hash]; !ok || second < old {
			want[hash] = second
		}
	}
	for hash, second := range want {
		got, ok := set.get(hash)
		if _, stranger := set.get(^hash); !ok || got != second || stranger {
			t.Fatalf("%x: got %d, %t, %t; want %d", hash, got, ok, stranger, second)
		}
	}
}

func TestAFullPartKeepsWhatItHas(t *testing.T) {
	var set firstSeen
	hash := func(i uint32) uint64 { return uint64(i * 0x9e3779b1) } // all in the first part
	for i := range uint32(2 * maxPerPart) {
		set.add(hash(i+1), i)
	}
	_, tooLate := set.get(hash(maxPerPart + 1))
	if second, ok := set.get(hash(maxPerPart)); !ok || second != maxPerPart-1 || tooLate || !set.full {
		t.Errorf("got %d, %t, %t, full %t", second, ok, tooLate, set.full)
	}
}

func TestNamesAreHarmless(t *testing.T) {
	const evil = `a\"\n\t\u001b[2J\u007f\u009b\u202e`
	r := read(t, Options{}, line(1, evil, evil, public), line(2, evil, evil, strings.Replace(inward, "baseline", evil, 1)),
		line(2, "\x1b[2J\xff", "169.254.169.254", denied))
	var text strings.Builder
	if err := r.Print(&text, 0); err != nil {
		t.Fatal(err)
	}
	data, err := json.Marshal(r)
	if err != nil || !strings.Contains(text.String(), `"a\"\n\t\x1b[2J\x7f\u009b\u202e"`) || len(r.Rebinds) != 1 {
		t.Errorf("%v\n%s", err, &text)
	}
	if out := text.String() + string(data); strings.ContainsFunc(out, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' }) {
		t.Errorf("%q is not printable ASCII", out)
	}
}
