package verify

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"
)

var key = []byte("0123456789abcdef0123456789abcdef")

const (
	stamp    = `{"time":"2027-01-02T09:14:22.481Z"`
	decision = stamp + `,"verdict":"deny","host":"a.example","client":"10.0.0.1","count":1`
	unsealed = decision + "}"
)

// seal makes a line of each word: an event, or "." for a decision.
func seal(s *chain.Sealer, story string) (lines []string) {
	for _, word := range strings.Fields(story) {
		text := decision
		if event, fields, _ := strings.Cut(word, "+"); word != "." {
			text = stamp + `,"event":"` + event + `"` + fields
		}
		lines = append(lines, string(s.Seal([]byte(text), 0)))
	}
	return lines
}

func resume(t *testing.T, line, story string) []string {
	s, ok := chain.Resume(key, []byte(line))
	if !ok {
		t.Fatal("no resuming after", line)
	}
	return seal(s, story)
}

func check(t rapid.TB, keys [][]byte, lines []string) *Result {
	r, err := Log(auditlog.Input{Stdin: strings.NewReader(strings.Join(lines, "\n")), Warnings: io.Discard}, keys)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func told(findings []Finding) string {
	var words []string
	for _, f := range findings {
		words = append(words, fmt.Sprintf("%s@%d", f.Kind, f.At.Line))
	}
	return strings.Join(words, " ")
}

func TestStories(t *testing.T) {
	a, b := seal(chain.New(key), "start . . . . . close"), seal(chain.New(key), "start . . close")
	one := func(line string) []string { return []string{line} }
	join := slices.Concat[[]string]
	torn, edited := one(a[3][:70]), one(strings.Replace(a[3], "deny", "allow", 1))
	keyed := seal(chain.New(key), "start+"+chain.AfterUnsealed+" . close")
	for name, c := range map[string]struct {
		lines         []string
		faults, notes string
	}{
		"whole":             {a, "", ""},
		"after rotation":    {a[3:], "", ""},
		"replicas":          {join(a[:2], b[:2], a[2:5], b[2:], a[5:]), "", ""},
		"restart":           {join(a, resume(t, a[6], "resume . close")), "", ""},
		"gap":               {seal(chain.New(key), `start gap+,"count":9 close`), "", "gap@2"},
		"crash":             {join(a[:3], torn, resume(t, a[2], "resume . close")), "", "torn@4 break@5"},
		"crash at the end":  {join(a[:3], torn), "", "torn@4"},
		"crash of replica":  {join(b[:1], a[:3], torn, b[1:]), "", "torn@5"},
		"crash, no newline": {join(a[:3], one(torn[0]+b[0]), b[1:]), "", "torn@4"},
		"full disk":         {join(a[:3], torn, a[3:]), "", "torn@4"},
		"key set later":     {join(one(unsealed), keyed), "", ""},
		"client library":    {join(a[:3], one(stamp+`,"verdict":"deny","tool":"fetch"}`), a[3:]), "", ""},

		"edited":             {join(a[:3], edited, a[4:]), "edited@4", ""},
		"last edited":        {join(a[:3], edited), "edited@4", ""},
		"seal stripped":      {join(a[:3], one(unsealed), a[4:]), "edited@4", ""},
		"torn on purpose":    {join(a[:3], torn, a[4:]), "edited@4", ""},
		"torn before resume": {join(a[:3], torn, resume(t, a[3], "resume close")), "edited@4", ""},
		"start spoilt":       {join(one(strings.Replace(a[0], `"seq":1`, `"seq":null`, 1)), a[1:]), "inserted@1", ""},
		"removed":            {join(a[:3], a[5:]), "removed@4", ""},
		"close removed":      {join(a[:6], resume(t, a[6], "resume")), "removed@7", ""},
		"forged":             {join(a[:3], one(unsealed), a[3:]), "inserted@4", ""},
		"forged at the top":  {join(one(unsealed), a), "inserted@1", ""},
		"forged in disguise": {join(a[:3], one(`{ "verdict": "allow", "client": "::1", `+stamp[1:]+"}"), a[3:]), "inserted@4", ""},
		"forged tersely":     {join(a[:3], one(stamp+`,"verdict":"deny","host":"b.example"}`), a[3:]), "inserted@4", ""},
		"forged badly":       {join(a[:3], one(decision+".0}"), a[3:]), "inserted@4", ""},
		"forged gap":         {join(a, one(stamp+`,"event":"gap","count":1}`)), "inserted@8", ""},
		"forged fragment":    {join(a[:3], one(stamp+`,"verdict":"allow"`), a[3:]), "inserted@4", ""},
		"copied":             {join(a[:5], a[1:2], a[5:]), "inserted@6", ""},
		"copied ahead":       {join(a[:2], a[5:6], a[2:]), "inserted@3", ""},
		"doubled":            {join(a[:3], a[2:]), "inserted@4", ""},
		"moved down":         {join(a[:1], a[2:5], a[1:2], a[5:]), "moved@5", ""},
		"moved up":           {join(a[:1], a[5:6], a[1:5], a[6:]), "moved@2", ""},
		"another branch":     {join(a[:4], resume(t, a[2], "resume .")[1:]), "inserted@5", ""},
		"another key":        {join(seal(chain.New([]byte("other")), "start"), keyed), "edited@1", ""},
	} {
		r := check(t, [][]byte{key}, c.lines)
		if told(r.Faults) != c.faults || told(r.Notes) != c.notes || r.Intact() != (c.faults == "") {
			t.Errorf("%s: faults %q, notes %q; want %q, %q", name, told(r.Faults), told(r.Notes), c.faults, c.notes)
		}
	}
}

func TestNothingSealedIsNotIntact(t *testing.T) {
	for _, lines := range [][]string{nil, {unsealed}, seal(chain.New([]byte("other")), "start close")} {
		if check(t, [][]byte{key}, lines).Intact() {
			t.Errorf("%q is intact", lines)
		}
	}
}

func TestEachChainUnderItsKey(t *testing.T) {
	other := []byte("other")
	r := check(t, [][]byte{key, other}, append(seal(chain.New(other), "start . close"), seal(chain.New(key), "start . . .")[1:]...))
	a, b := r.Chains[0], r.Chains[1]
	if !r.Intact() || a.First != 1 || a.Last != 3 || !a.Closed || b.First != 2 || b.Last != 4 || b.Closed {
		t.Errorf("got %+v, %+v, %+v", r, a, b)
	}
}

func TestManyLinesFromBeforeTheKey(t *testing.T) {
	old := slices.Repeat([]string{unsealed}, maxSuspects+5)
	r := check(t, [][]byte{key}, append(old, seal(chain.New(key), "start+"+chain.AfterUnsealed)...))
	if !r.Intact() || r.Uncovered != maxSuspects+5 {
		t.Errorf("%d faults, %d untold, %d uncovered", len(r.Faults), r.Untold, r.Uncovered)
	}
}

func TestRotatedFiles(t *testing.T) {
	a := seal(chain.New(key), "start . . . . . . . close")
	for want, files := range map[string][][]string{
		"":          {a[6:], a[3:6], a[:3]},
		"removed@1": {a[6:], a[:3]},
		"moved@1":   {slices.Concat(a[2:3], a[6:]), slices.Concat(a[:2], a[3:6])},
	} {
		in := auditlog.Input{Warnings: io.Discard}
		for _, lines := range files {
			in.Paths = append(in.Paths, filepath.Join(t.TempDir(), "log"))
			if err := os.WriteFile(in.Paths[len(in.Paths)-1], []byte(strings.Join(lines, "\n")), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if r, err := Log(in, [][]byte{key}); err != nil || !strings.HasPrefix(told(r.Faults), want) || r.Intact() != (want == "") {
			t.Errorf("got %+v, %v; want %q", r, err, want)
		}
	}
}

func TestAnyChangeInsideAChainIsFound(t *testing.T) {
	whole := seal(chain.New(key), "start . . . . . . . . close")
	rapid.Check(t, func(t *rapid.T) {
		lines, inside := slices.Clone(whole), rapid.IntRange(1, len(whole)-2)
		i, j := inside.Draw(t, "i"), inside.Draw(t, "j")
		switch rapid.SampledFrom([]Kind{Edited, Removed, Inserted, Moved}).Draw(t, "change") {
		case Edited:
			line := []byte(lines[i])
			line[rapid.IntRange(0, len(line)-1).Draw(t, "at")] ^= rapid.ByteMin(1).Draw(t, "bits")
			lines[i] = string(line)
		case Removed:
			lines = slices.Delete(lines, i, i+1)
		case Inserted:
			lines = slices.Insert(lines, i, whole[j])
		default:
			lines = slices.Insert(slices.Delete(lines, i, i+1), j, whole[i])
		}
		if r := check(t, [][]byte{key}, lines); r.Intact() != slices.Equal(lines, whole) {
			t.Fatalf("faults: %q", told(r.Faults))
		}
	})
}

func FuzzLog(f *testing.F) {
	lines := seal(chain.New(key), "start . close")
	f.Add(lines[1], lines[1][:60]+lines[2])
	f.Fuzz(func(t *testing.T, a, b string) {
		if len(a)+len(b) > 4096 {
			return
		}
		r := check(t, [][]byte{key}, []string{lines[0], a, b, lines[2]})
		if r.Print(io.Discard, auditlog.Input{}); r.Intact() && !strings.Contains(a+b, lines[1]) {
			t.Error("intact without its second line")
		}
	})
}
