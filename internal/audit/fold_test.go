package audit

import (
	"encoding/json"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func countsByHost(lines []line) map[string]uint64 {
	counts := map[string]uint64{}
	for _, l := range lines {
		if l.Event == "" {
			counts[l.Host] += l.Count
		}
	}
	return counts
}

// written returns the lines that work leaves in a log, on a clock of its own.
func written(t *testing.T, work func(l *Log)) (lines []line) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := mustOpen(t, Config{Path: path})
		work(l)
		mustClose(t, l)
		lines = parse(t, read(t, path))
	})
	return lines
}

func TestWhatFolds(t *testing.T) {
	other := netip.MustParseAddr("169.254.169.254")
	for name, c := range map[string]struct {
		change func(*verdict.Decision)
		folds  bool
	}{
		"nothing":            {func(*verdict.Decision) {}, true},
		"type":               {func(d *verdict.Decision) { d.Qtype = "AAAA" }, true},
		"order of addresses": {func(d *verdict.Decision) { slices.Reverse(d.Resolved) }, true},
		"client":             {func(d *verdict.Decision) { d.Client = other }, false},
		"agent":              {func(d *verdict.Decision) { d.Agent = "x" }, false},
		"profile":            {func(d *verdict.Decision) { d.Profile = "x" }, false},
		"host":               {func(d *verdict.Decision) { d.Host = "x" }, false},
		"port":               {func(d *verdict.Decision) { d.Port = 1 }, false},
		"protocol":           {func(d *verdict.Decision) { d.Protocol = verdict.TLS }, false},
		"dialled address":    {func(d *verdict.Decision) { d.Address = other }, false},
		"verdict":            {func(d *verdict.Decision) { d.Outcome = verdict.Strip }, false},
		"reason":             {func(d *verdict.Decision) { d.Reason = verdict.DeniedIPRange }, false},
		"rule":               {func(d *verdict.Decision) { d.Rule.Pattern = "x" }, false},
		"an address":         {func(d *verdict.Decision) { d.Resolved[1] = other }, false},
	} {
		lines := written(t, func(l *Log) {
			changed := denied("a.example")
			c.change(changed)
			for _, d := range []*verdict.Decision{denied("a.example"), denied("a.example"), changed} {
				l.Record(d, time.Now())
			}
		})
		if (len(lines) == 2) != c.folds {
			t.Errorf("a change of %s gave %d lines", name, len(lines))
		}
	}
}

func TestCountsAddUp(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		type step struct {
			Host  string
			N     int
			Pause time.Duration
		}
		steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
			return step{
				rapid.StringMatching(`[a-d]`).Draw(t, "host"),
				rapid.SampledFrom([]int{0, 1, 1, 7, 1<<31 - 1}).Draw(t, "n"),
				time.Duration(rapid.IntRange(0, 11_000).Draw(t, "pause")) * time.Millisecond,
			}
		}), 0, 40).Draw(rt, "steps")
		want := map[string]uint64{}
		got := countsByHost(written(t, func(l *Log) {
			for _, s := range steps {
				if l.RecordN(allowed(s.Host), s.N, time.Now()); s.N > 0 {
					want[s.Host] += uint64(s.N)
				}
				time.Sleep(s.Pause)
			}
		}))
		if !maps.Equal(got, want) {
			rt.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestMoreKindsThanTheTableHolds(t *testing.T) {
	hosts := manyHosts(600_000)
	synctest.Test(t, func(t *testing.T) {
		path, d := tempPath(t), allowed("")
		l := mustOpen(t, Config{Path: path})
		for i, host := range hosts {
			d.Host = host
			l.Record(d, time.Now())
			if i%2 == 0 {
				l.Record(d, time.Now())
				l.Record(d, time.Now())
			}
			if i%5000 == 0 {
				time.Sleep(2 * linger)
			}
		}
		time.Sleep(30 * time.Second)
		for i := range l.sink.shards {
			sh := &l.sink.shards[i]
			sh.mu.Lock()
			if n := len(sh.table.buckets); n > 0 {
				t.Errorf("an idle shard keeps %d buckets", n)
			}
			sh.mu.Unlock()
		}
		mustClose(t, l)
		text := string(read(t, path))
		ones, twos := strings.Count(text, `"count":1}`), strings.Count(text, `"count":2}`)
		if ones+2*twos != 2*len(hosts) || ones+twos != strings.Count(text, "\n") || twos < 200_000 {
			t.Errorf("%d lines of 1 and %d of 2 for %d decisions", ones, twos, 2*len(hosts))
		}
	})
}

func TestLargeAnswersFold(t *testing.T) {
	const rounds, addrs = 5, 1024
	hosts, d := manyHosts(1500), denied("")
	d.Resolved = nil
	for addr := netip.MustParseAddr("fd00:1111:2222:3333:4444:5555:6666:7777"); len(d.Resolved) < addrs; addr = addr.Next() {
		d.Resolved = append(d.Resolved, addr)
	}
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := mustOpen(t, Config{Path: path})
		for range rounds {
			for i, host := range hosts {
				d.Host = host
				l.Record(d, time.Now())
				if i%100 == 0 {
					time.Sleep(2 * linger)
				}
			}
		}
		mustClose(t, l)
		text := string(read(t, path))
		whole := strings.Count(text, d.Resolved[addrs-1].String()+`"],"count":1}`)
		folded := strings.Count(text, `"count":4}`)
		if lines := strings.Count(text, "\n"); whole != len(hosts) || folded != len(hosts) || lines != 2*len(hosts) {
			t.Errorf("%d lines: %d with every address, and %d folded", lines, whole, folded)
		}
	})
}

func TestEveryAcceptedDecisionIsWrittenThoughCloseRaces(t *testing.T) {
	path := tempPath(t)
	l, hosts := mustOpen(t, Config{Path: path}), manyHosts(50)
	var started, done sync.WaitGroup
	accepted := make([]uint64, 4)
	for g := range accepted {
		started.Add(1)
		done.Go(func() {
			for i := 0; l.Record(allowed(hosts[i%len(hosts)]), time.Now()); i++ {
				if accepted[g]++; i == 1000 {
					started.Done()
				}
				runtime.Gosched()
			}
		})
	}
	started.Wait()
	mustClose(t, l)
	done.Wait()
	var got uint64
	for _, n := range countsByHost(parse(t, read(t, path))) {
		got += n
	}
	if want := accepted[0] + accepted[1] + accepted[2] + accepted[3]; got != want {
		t.Errorf("the counts add up to %d, want %d", got, want)
	}
}

func TestRepeatsDoNotAllocate(t *testing.T) {
	l, d := mustOpen(t, Config{Path: tempPath(t)}), denied("a.example")
	if n := testing.AllocsPerRun(10_000, func() { l.Record(d, time.Time{}) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestNothingOfADecisionIsKept(t *testing.T) {
	lines := written(t, func(l *Log) {
		packet := []byte("a.example")
		d := denied(unsafe.String(&packet[0], len(packet)))
		l.Record(d, time.Now())
		l.Record(d, time.Now())
		l.Defer(d, []verdict.Host{"a"}, time.Now())
		clear(packet)
		clear(d.Resolved)
	})
	if got := countsByHost(lines); got["a.example"] != 3 || lines[len(lines)-1].Resolved[1] != "10.0.0.5" {
		t.Errorf("got %+v", lines)
	}
}

func TestSearchDenials(t *testing.T) {
	const probe = "db.ns.svc.cluster.local"
	ask := func(l *Log) {
		d := &verdict.Decision{Reason: verdict.SearchSuffix, Host: probe, Client: allowed("").Client}
		l.Defer(d, []verdict.Host{"db", "db.ns"}, time.Now())
	}
	bare := func(l *Log) { l.Record(allowed("db.ns"), time.Now()) }
	stranger := func(l *Log) {
		d := allowed("db")
		d.Client = d.Client.Next()
		l.Record(d, time.Now())
	}
	wait := func(ms time.Duration) func(*Log) { return func(*Log) { time.Sleep(ms * time.Millisecond) } }
	flood := func(l *Log) {
		for range maxDeferred + 3 {
			ask(l)
		}
	}
	for name, c := range map[string]struct {
		steps []func(*Log)
		want  uint64
	}{
		"alone":               {[]func(*Log){ask, ask, wait(6000)}, 2},
		"waiting at close":    {[]func(*Log){ask}, 1},
		"bare name follows":   {[]func(*Log){ask, ask, wait(4990), bare}, 0},
		"bare name too late":  {[]func(*Log){ask, wait(5600), bare}, 1},
		"bare name first":     {[]func(*Log){bare, wait(4900), ask}, 0},
		"bare name long ago":  {[]func(*Log){bare, wait(5600), ask}, 1},
		"another client asks": {[]func(*Log){ask, stranger}, 1},
		"past the bound":      {[]func(*Log){flood, bare}, 3},
		"room again":          {[]func(*Log){flood, wait(6000), ask, bare}, maxDeferred + 3},
	} {
		lines := written(t, func(l *Log) {
			for _, step := range c.steps {
				step(l)
			}
		})
		if got := countsByHost(lines)[probe]; got != c.want {
			t.Errorf("%s: %d denials, want %d", name, got, c.want)
		}
	}
}

func FuzzLine(f *testing.F) {
	f.Add("a\"b\\c\n\x1b[2J\x7f\u009b\u202e\U0001F600\xff", uint16(443))
	f.Add(strings.Repeat("x", 300), uint16(0))
	f.Fuzz(func(t *testing.T, text string, port uint16) {
		d := &verdict.Decision{
			Reason: verdict.Reason(text), Host: text, Qtype: text, Protocol: verdict.Protocol(text), Agent: text, Profile: text, Port: port,
			Client: netip.MustParseAddr("fe80::1").WithZone(text),
			Rule:   verdict.Rule{Directive: verdict.RuleDeny, Pattern: text, Origin: verdict.Origin{File: text, Line: 7}},
		}
		out := fields(nil).decision(d, 1).spell([]byte(`{"count":1`))
		var got line
		if err := json.Unmarshal(append(out, '}'), &got); err != nil {
			t.Fatalf("%s: %v", out, err)
		}
		if got.Host != string([]rune(text)) || got.Rule != string([]rune(d.Rule.String())) {
			t.Errorf("%s reads as %+v", out, got)
		}
		if slices.ContainsFunc(out, func(c byte) bool { return c < ' ' || c > '~' }) {
			t.Errorf("%q is not printable ASCII", out)
		}
	})
}
