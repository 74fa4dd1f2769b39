package tail

import (
	"context"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func TestLine(t *testing.T) {
	d := &verdict.Decision{Reason: verdict.PortNotAllowed, Host: "2606:2800::1", Port: 22, Protocol: verdict.TCP, Client: netip.IPv6Loopback()}
	if got, want := Line(d, noon, false), "12:00:00Z deny       tcp     [2606:2800::1]:22            port_not_allowed"; got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	d = &verdict.Decision{Outcome: verdict.Allow, Host: "a.example", Qtype: "A"}
	if got, want := Line(d, noon, true), "12:00:00Z "+green+"allow"+reset+"      A       a.example"; got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestALineIsPrintable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Just("\x1b[2J\xff\n")).Draw(t, "text")
		d := &verdict.Decision{Reason: verdict.Reason(text), Host: text, Qtype: text, Agent: text}
		if got := Line(d, noon, false); strings.ContainsFunc(got, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("got %q", got)
		}
	})
}

func lines(hosts string) (text string) {
	for host := range strings.FieldsSeq(hosts) {
		text += `{"time":"2027-01-02T12:00:00.000Z","verdict":"allow","host":"` + host + `","qtype":"A","count":1}` + "\n"
	}
	return text
}

// screen is the output of a running Print.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(b)
}

// expect compares the hosts that have appeared since it was last called. It needs synctest.
func (s *screen) expect(t *testing.T, want string) {
	t.Helper()
	time.Sleep(3 * pollEvery)
	s.mu.Lock()
	defer s.mu.Unlock()
	var hosts []string
	for line := range strings.Lines(s.text.String()) {
		hosts = append(hosts, strings.Fields(line)[3])
	}
	s.text.Reset()
	if got := strings.Join(hosts, " "); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func start(t *testing.T, in auditlog.Input, opts Options) *screen {
	s := new(screen)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	in.Warnings = io.Discard
	go func() { done <- Print(ctx, s, in, opts) }()
	t.Cleanup(func() {
		cancel()
		must(t, <-done)
	})
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func add(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, err)
	must(t, file.Close())
}

func TestFollowsAFileThroughRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "audit.log")
		add(t, path, lines("a b c"))
		s := start(t, auditlog.Input{Paths: []string{path}}, Options{Backlog: 2})
		s.expect(t, "b c")

		add(t, path, lines("d")[:50])
		s.expect(t, "")
		add(t, path, lines("d")[50:])
		s.expect(t, "d")

		must(t, os.Rename(path, path+".1"))
		add(t, path+".1", lines("e"))
		s.expect(t, "e")
		add(t, path+".1", lines("f")+lines("torn")[:50])
		add(t, path, lines("g h"))
		s.expect(t, "f g h")

		must(t, os.Truncate(path, 0))
		add(t, path, lines("i"))
		s.expect(t, "i")
	})
}

func TestSinceReachesPastTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "audit.log")
		add(t, path, lines("a")+strings.Repeat(strings.Repeat(" ", 1023)+"\n", backlogBytes/1024)+lines("b c"))
		in := auditlog.Input{Paths: []string{path}}
		start(t, in, Options{Backlog: 10}).expect(t, "b c")
		start(t, in, Options{Backlog: 1, Filter: auditlog.Filter{Since: noon}}).expect(t, "a b c")
	})
}

func TestAPipeIsPrintedAsItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		defer writer.Close()
		var opts Options
		must(t, opts.AddHost("example"))
		s := start(t, auditlog.Input{Stdin: reader}, opts)
		for _, host := range []string{"a.example", "b.example"} {
			_, err := io.WriteString(writer, lines(host+" other.test"))
			must(t, err)
			s.expect(t, host)
		}
	})
}
