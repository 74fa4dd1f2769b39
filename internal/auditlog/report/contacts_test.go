package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func traffic(sent, received int) string {
	return fmt.Sprintf(`"event":"traffic","port":443,"sent":%d,"received":%d`, sent, received)
}

func TestHosts(t *testing.T) {
	r := read(t, Options{},
		line(4, "b", "git.example", connected), line(1, "a", "git.example", public), line(5, "b", "git.example", traffic(10, 200)),
		line(6, "b", "git.example", traffic(1, 2)), line(2, "a", "git.example", `"verdict":"deny","reason":"port_not_allowed","protocol":"tcp","port":22`),
		line(1, "a", "idle.example", public), line(1, "a", "typo.example", `"verdict":"deny","reason":"no_such_host","qtype":"A"`),
		line(1, "a", "bad.example", denied))
	got, err := json.Marshal(r.Hosts[0])
	const want = `{"host":"git.example","status":"reached","agents":["a","b"],"ports":[443],"denied_ports":[22],"lookups":1,"connections":2,` +
		`"denied":1,"sent":11,"received":202,"first":"2027-01-02T09:01:00Z","last":"2027-01-02T09:06:00Z"}`
	if err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
	var statuses []Status
	for _, h := range r.Hosts {
		statuses = append(statuses, h.Status)
	}
	if want := []Status{Reached, LookedUp, LookedUp, Blocked}; !slices.Equal(statuses, want) {
		t.Errorf("got %q, want %q", statuses, want)
	}
	if a := r.Agents[1]; a.Agent != "a" || a.Hosts != 4 || a.Denied != 2 || r.Decisions != 7 || r.ByPolicy != 2 {
		t.Errorf("got %+v in %+v", a, r)
	}
}

func TestUploads(t *testing.T) {
	r := read(t, Options{},
		line(1, "leak", "hub.example", traffic(3e6, 1e3)), line(2, "leak", "hub.example", traffic(2e6, 1e3)), line(1, "clone", "hub.example", traffic(1e3, 9e8)),
		line(1, "a", "shared.example", traffic(6e5, 10)), line(1, "b", "shared.example", traffic(6e5, 10)),
		line(1, "a", "small.example", traffic(9e5, 1)), line(1, "a", "even.example", traffic(9e6, 1e6)))
	if want := []Upload{{"hub.example", "leak", 5e6, 2e3}, {"shared.example", "", 12e5, 20}}; !slices.Equal(r.Uploads, want) {
		t.Errorf("got %+v, want %+v", r.Uploads, want)
	}
}

func TestARowListsOnlySoMany(t *testing.T) {
	var lines []string
	for i := range maxListed + 1 {
		lines = append(lines, line(1, "pod"+strconv.Itoa(i), "a.example", `"verdict":"allow","protocol":"tcp","port":`+strconv.Itoa(i+1)))
	}
	h := read(t, Options{}, lines...).Hosts[0]
	if h.AgentList() != "pod0 and over 31 more" || h.PortList() != "1-32, and more" || h.Connections != maxListed+1 {
		t.Errorf("got %+v", h)
	}
}

func TestEachDecisionIsInItsPeriod(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		span := rapid.SampledFrom([]int64{10, 1e3, 1e5, 1e9}).Draw(rt, "span")
		var line timeline
		var times []time.Time
		for _, second := range rapid.SliceOfN(rapid.Int64Range(-span, span), 1, 50).Draw(rt, "seconds") {
			times = append(times, time.Unix(second, 0))
			line.see(auditlog.EntryOf(new(verdict.Decision), time.Unix(second, 0)))
		}
		got := line.finish()
		want := make([]Period, len(got.Periods))
		for _, at := range times {
			want[at.Sub(got.Start)/got.Length].Denied++
		}
		if !slices.Equal(got.Periods, want) || len(want) > maxPeriods || want[0].Denied == 0 || want[len(want)-1].Denied == 0 {
			rt.Fatalf("got %+v, want %v", got, want)
		}
	})
}
