package audit

import (
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func traffic(host string) *verdict.Traffic {
	return &verdict.Traffic{Client: netip.MustParseAddr("10.42.1.7"), Agent: "a/b", Profile: "p", Host: host, Port: 443, Sent: 10, Received: 200}
}

func TestAConnectionAndItsTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := mustOpen(t, Config{Path: path})
		d := allowed("a.example")
		d.Qtype, d.Protocol, d.Address, d.Port = "", verdict.TLS, d.Resolved[0], 443
		l.Record(d, time.Now())
		for range 3 {
			l.Traffic(traffic("a.example"), time.Now())
			time.Sleep(4 * time.Second)
		}
		const flow = `Z","event":"traffic","host":"a.example","client":"10.42.1.7","agent_id":"a/b","profile":"p","port":443,`
		want := `{"time":"2000-01-01T00:00:00.000Z","verdict":"allow","host":"a.example","protocol":"tls","client":"10.42.1.7",` +
			`"matched_rule":"unlisted allow","resolved_ips":["93.184.216.34"],"address":"93.184.216.34","port":443,"count":1}` + "\n" +
			`{"time":"2000-01-01T00:00:08.000` + flow + `"sent":30,"received":600}` + "\n"
		if got := string(read(t, path)); got != want {
			t.Fatalf("got  %swant %s", got, want)
		}
		l.Traffic(traffic("a.example"), time.Now())
		mustClose(t, l)
		want += `{"time":"2000-01-01T00:00:12.000` + flow + `"sent":10,"received":200}` + "\n"
		if got := string(read(t, path)); got != want {
			t.Fatalf("after Close: got  %swant %s", got, want)
		}
		if l.Traffic(traffic("a.example"), time.Now()) {
			t.Error("a closed log took traffic")
		}
	})
}

func TestMoreFlowsThanFitAddUp(t *testing.T) {
	hosts := manyHosts(60_000)
	var sent uint64
	for _, l := range written(t, func(l *Log) {
		for _, host := range hosts {
			l.Traffic(traffic(host), time.Now())
		}
		if size := l.sink.flows.size; size > maxFlowBytes+1000 {
			t.Errorf("the flows take %d bytes", size)
		}
	}) {
		sent += l.Sent
	}
	if want := uint64(10 * len(hosts)); sent != want {
		t.Errorf("%d bytes sent, want %d", sent, want)
	}
}

func TestWhereLinesGo(t *testing.T) {
	for name, c := range map[string]struct {
		config         Config
		stdout, stderr int
	}{
		"default": {Config{}, 3, 0},
		"denials": {Config{DenialsOnly: true}, 1, 0},
		"stderr":  {Config{Stream: Stderr}, 0, 3},
		"nowhere": {Config{Stream: Nowhere}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			stdout, stderr := capture(t, &os.Stdout), capture(t, &os.Stderr)
			l := mustOpen(t, c.config)
			if !l.Record(allowed("a"), time.Now()) || !l.Defer(denied("b.svc"), []verdict.Host{"b"}, time.Now()) || !l.Traffic(traffic("a"), time.Now()) {
				t.Error("an open log refused a line")
			}
			mustClose(t, l)
			for path, want := range map[string]int{stdout: c.stdout, stderr: c.stderr} {
				if text := string(read(t, path)); strings.Count(text, "\n") != want {
					t.Errorf("want %d lines, got %q", want, text)
				}
			}
		})
	}
}

// capture points a standard stream at a file until the test ends.
func capture(t *testing.T, stream **os.File) (path string) {
	file, err := os.Create(tempPath(t))
	must(t, err)
	old := *stream
	*stream = file
	t.Cleanup(func() {
		*stream = old
		file.Close()
	})
	return file.Name()
}
