package audit

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// say records a host and lets the writer catch up. It needs synctest.
func say(l *Log, host string) {
	l.Record(allowed(host), time.Now())
	time.Sleep(2 * linger)
}

// expect compares the hosts and events of a file, and its sequence numbers.
func expect(t *testing.T, path, story string, seqs ...uint64) {
	t.Helper()
	var words []string
	var got []uint64
	for _, l := range parse(t, read(t, path)) {
		if words = append(words, l.Host+l.Event); l.Seq > 0 {
			got = append(got, l.Seq)
		}
	}
	if strings.Join(words, " ") != story || !slices.Equal(got, seqs) {
		t.Errorf("%s has %q %v, want %q %v", filepath.Base(path), words, got, story, seqs)
	}
}

func TestReloadSharesFoldsAndChain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, link := tempPath(t), tempPath(t)
		old := mustOpen(t, Config{Path: path, Key: testKey})
		say(old, "a")
		say(old, "a")
		old.Defer(denied("b.svc"), []verdict.Host{"b"}, time.Now())
		must(t, os.Symlink(path, link))
		next := mustJoin(t, old.outputs, Config{Path: link, Key: testKey, DenialsOnly: true})
		say(old, "a")
		mustClose(t, old)
		say(next, "b")
		next.Record(denied("c"), time.Now())
		mustClose(t, next)
		expect(t, path, "start a c a close", 1, 2, 3, 4, 5)
	})
}

func TestANewKeyCountsOnceTheReloadSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, newKey := tempPath(t), bytes.ToUpper(testKey)
		old := mustOpen(t, Config{Path: path, Key: testKey})
		failed := mustJoin(t, old.outputs, Config{Path: path, Key: newKey})
		say(old, "a")
		mustClose(t, failed)
		next := mustJoin(t, old.outputs, Config{Path: path, Key: newKey})
		say(old, "b")
		mustClose(t, old)
		say(next, "c")
		keyless := mustJoin(t, old.outputs, Config{Path: path})
		mustClose(t, next)
		say(keyless, "d")
		mustClose(t, keyless)
		expect(t, path, "start a b close start c close d", 1, 2, 3, 4, 1, 2, 3)
	})
}

func TestRotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempPath(t)
		l := mustOpen(t, Config{Path: path, Key: testKey})
		say(l, "a")
		must(t, os.Rename(path, path+".1"))
		say(l, "b")
		expect(t, path+".1", "start a", 1, 2)
		expect(t, path, "b", 3)
		must(t, os.Truncate(path, 0))
		say(l, "c")
		mustClose(t, l)
		expect(t, path, "c close", 4, 5)
	})
}

func TestRestart(t *testing.T) {
	path := tempPath(t)
	live := func(key []byte) { mustClose(t, mustOpen(t, Config{Path: path, Key: key})) }
	live(testKey)
	live(testKey)
	live(bytes.ToUpper(testKey))
	expect(t, path, "start close resume close start close", 1, 2, 3, 4, 1, 2)

	// Another process that writes to the file holds this lock, and its chain.
	must(t, os.Truncate(path, 0))
	live(testKey)
	other, err := os.Open(path)
	must(t, err)
	defer other.Close()
	must(t, syscall.Flock(int(other.Fd()), syscall.LOCK_SH))
	live(testKey)
	expect(t, path, "start close start close", 1, 2, 1, 2)
}

func stalledLog(t *testing.T) (l *Log, path string) {
	path = tempPath(t)
	must(t, syscall.Mkfifo(path, 0o600))
	return mustOpen(t, Config{Path: path}), path
}

func TestAStallEndsInOneGapLine(t *testing.T) {
	l, path := stalledLog(t)
	d := denied("")
	d.Agent = strings.Repeat("x", 1000)
	hosts := manyHosts(30_000)
	for _, d.Host = range hosts {
		l.Record(d, time.Now())
	}
	lost := l.outputs.Dropped()
	pipe, err := os.Open(path)
	must(t, err)
	defer pipe.Close()
	must(t, pipe.SetDeadline(time.Now().Add(time.Minute)))
	var total uint64
	var gaps []uint64
	for lines := bufio.NewScanner(pipe); total < uint64(len(hosts)) && lines.Scan(); {
		l := parse(t, lines.Bytes())[0]
		if total += l.Count; l.Event == "gap" {
			gaps = append(gaps, l.Count)
		}
	}
	if total != uint64(len(hosts)) || lost == 0 || !slices.Equal(gaps, []uint64{lost}) {
		t.Errorf("%d of %d decisions accounted for, gaps %v, %d dropped", total, len(hosts), gaps, lost)
	}
}

func TestCloseGivesUpOnAStall(t *testing.T) {
	l, _ := stalledLog(t)
	for _, host := range manyHosts(20_000) {
		l.Record(allowed(host), time.Now())
	}
	if err := l.Close(); err == nil || l.outputs.Dropped() == 0 {
		t.Errorf("Close returned %v, and %d were dropped", err, l.outputs.Dropped())
	}
}

func TestOpenNamesTheFix(t *testing.T) {
	_, err := new(Outputs).Open(Config{Path: filepath.Join(t.TempDir(), "missing", "audit.log")})
	if err == nil || !strings.Contains(err.Error(), "missing/audit.log") || !strings.Contains(err.Error(), "stdout") {
		t.Errorf("got %v", err)
	}
}

func TestReadKey(t *testing.T) {
	key := string(testKey)
	binary := "\n\xfe" + key[2:]
	for content, want := range map[string]string{
		key:                     key,
		key + "\n":              key,
		"\ufeff" + key + "\r\n": key,
		"\xff\xfe" + strings.Join(strings.Split(key+"\r\n", ""), "\x00") + "\x00": key,
		binary:                       binary,
		"":                           "has 0 bytes and needs 32; make one with",
		key[1:] + "\n":               "has 31 bytes and needs 32; make one with",
		strings.Repeat(key, 200):     "too many for an audit key",
		strings.Repeat(" \r\n", 100): "has 0 bytes",
	} {
		path := tempPath(t)
		must(t, os.WriteFile(path, []byte(content), 0o600))
		if got, err := ReadKey(path); string(got) != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %q, %v; want %q", content, got, err, want)
		}
	}
	if _, err := ReadKey(tempPath(t)); err == nil || !strings.Contains(err.Error(), "make one with") {
		t.Errorf("a missing key: %v", err)
	}
}
