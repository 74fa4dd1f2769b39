package audit_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestChainAcrossReloadRotationAndRestart(t *testing.T) {
	g := newGuard(t)
	corefile, log := guardBlock(g, "audit audit.log", "audit_key key"), filepath.Join(g.Dir, "audit.log")
	work := func() {
		for range 5 {
			ask(t, g, "api.example", dns.RcodeSuccess)
			ask(t, g, "rebind.example", dns.RcodeRefused)
		}
	}
	g.Start(t, corefile)
	work()
	if !g.Reload(t, corefile+"\n") || g.Reload(t, guardBlock(g, "audit audit.log", "audit_key missing")) {
		t.Fatal("only the first reload should succeed")
	}
	work()
	must(t, os.Rename(log, log+".1"))
	g.Stop(t)
	g.Start(t, corefile)
	work()
	g.Stop(t)

	out := verify(t, 0, g, "", log, log+".1")
	if contains(t, out, "in 1 chain", "closed cleanly"); strings.Contains(out, "break") {
		t.Errorf("a clean restart is no break:\n%s", out)
	}
	if s := summarise(t, "", log, log+".1"); s.Decisions != 30 {
		t.Errorf("the counts add up to %d, want 30", s.Decisions)
	}
}

func TestReplicasInOneStream(t *testing.T) {
	var outputs [2][]string
	var g *rig.Guard
	for i := range outputs {
		g = newGuard(t)
		g.Start(t, guardBlock(g, "audit_key key"))
		ask(t, g, "rebind.example", dns.RcodeRefused)
		g.Stop(t)
		outputs[i] = strings.Split(g.Output(), "\n")
	}
	var stream string
	for n := range min(len(outputs[0]), len(outputs[1])) {
		stream += fmt.Sprintf("[pod/guard-a/dnsguard] 2027-01-02T09:14:22.481234567Z %s\nguard-2  | %s\n", outputs[0][n], outputs[1][n])
	}
	contains(t, verify(t, 0, g, stream), "intact: 6 lines in 2 chains")
	line := 1 + strings.Count(stream[:strings.Index(stream, "rebind.example")], "\n")
	contains(t, verify(t, 1, g, strings.Replace(stream, "rebind.example", "benign.example", 1)), fmt.Sprintf("altered: stdin:%d: edited", line))
}

func TestABadKeyStopsTheStart(t *testing.T) {
	g := newGuard(t)
	for _, path := range []string{rig.WriteFile(t, g.Dir, "short", "secret\n"), filepath.Join(g.Dir, "missing")} {
		r := rig.Run(t, "", rig.Binary(t, "dnsguard"), "-conf", rig.WriteFile(t, g.Dir, "Corefile", guardBlock(g, "audit_key "+path)))
		if contains(t, r.Stdout+r.Stderr, "Corefile:3", "make one with"); r.Code == 0 {
			t.Errorf("it started with %s", path)
		}
	}
}

// overflow is more denials of longName than the queue holds.
const overflow = 90_000

func longName(i int) string {
	return fmt.Sprintf("%046d.%s.example.", i, strings.Repeat("x", 63)+strings.Repeat("."+strings.Repeat("x", 63), 2))
}

// flood has n new names denied, 32 at a time, and returns at the first that gets no answer.
func flood(addr string, n int) error {
	conn, err := dns.Dial("udp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	const window = 32
	for i := range n + window {
		_ = conn.SetDeadline(time.Now().Add(rig.Patience))
		if i >= window {
			if reply, err := conn.ReadMsg(); err != nil || reply.Rcode != dns.RcodeNameError {
				return fmt.Errorf("query %d: %v: %w", i-window, reply, err)
			}
		}
		if i < n {
			if err := conn.WriteMsg(rig.Query(longName(i), dns.TypeA)); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestKillAndRestart(t *testing.T) {
	g := newGuard(t)
	corefile, log := guardBlock(g, "unlisted deny", "audit audit.log", "audit_key key"), filepath.Join(g.Dir, "audit.log")
	g.Start(t, corefile)
	must(t, flood(g.Addr, 2000))
	rig.Eventually(t, "some lines", func() bool { return len(readFile(t, log)) > 10_000 })
	g.Kill()
	// A kill tears a write only now and then, so make sure of it.
	must(t, os.Truncate(log, int64(strings.LastIndex(readFile(t, log), `"qtype"`))))
	contains(t, verify(t, 0, g, "", log), "not closed", ": torn: ")

	g.Start(t, corefile)
	ask(t, g, "api.example", dns.RcodeNameError)
	g.Stop(t)
	contains(t, verify(t, 0, g, "", log), "in 1 chain", "closed cleanly", ": torn: ", ": break: ")
}

func ownsUpToItsLoss(t *testing.T, g *rig.Guard, log string) {
	t.Helper()
	contains(t, verify(t, 0, g, log), "closed cleanly", ": gap: ")
	if s, gaps := summarise(t, log), strings.Count(log, `"gap"`); s.Dropped == 0 || s.Decisions+s.Dropped != overflow || gaps != 1 {
		t.Errorf("%+v with %d gap lines, for %d queries", s, gaps, overflow)
	}
}

func TestFullDisk(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	g, disk := newGuard(t), t.TempDir()
	rig.Must(t, "mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk)
	t.Cleanup(func() { rig.Must(t, "umount", "--lazy", disk) })
	g.Start(t, guardBlock(g, "unlisted deny", "audit "+disk+"/audit.log", "audit_key key"))
	must(t, flood(g.Addr, overflow))
	g.Await(t, "no space left on device")
	rig.Must(t, "mount", "-o", "remount,size=128m", disk)
	rig.Eventually(t, "the gap line", func() bool { return strings.Contains(readFile(t, disk, "audit.log"), `"gap"`) })
	g.Stop(t)
	ownsUpToItsLoss(t, g, readFile(t, disk, "audit.log"))
}

// startPiped starts a guard whose standard output nobody reads once it is ready.
func startPiped(t *testing.T) (g *rig.Guard, pipe *os.File, lines *bufio.Reader, readUntil func(string) string) {
	g = newGuard(t)
	pipe, stdout, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { pipe.Close() })
	rig.WriteFile(t, g.Dir, "Corefile", guardBlock(g, "unlisted deny", "audit_key key"))
	cmd := exec.Command(rig.Binary(t, "dnsguard"), "-conf", "Corefile")
	cmd.Dir, cmd.Stdout, cmd.Stderr = g.Dir, stdout, stdout
	g.Process, lines = rig.Spawn(t, cmd), bufio.NewReader(pipe)
	must(t, stdout.Close())
	return g, pipe, lines, func(text string) string {
		must(t, pipe.SetDeadline(time.Now().Add(rig.Patience)))
		var all strings.Builder
		for line := ""; !strings.Contains(line, text); all.WriteString(line) {
			line, err = lines.ReadString('\n')
			must(t, err)
		}
		return all.String()
	}
}

func TestStalledPipe(t *testing.T) {
	g, _, lines, readUntil := startPiped(t)
	log := readUntil(rig.Ready)
	must(t, flood(g.Addr, overflow))
	log += readUntil(`"gap"`)
	g.Stop(t)
	rest, err := io.ReadAll(lines)
	must(t, err)
	ownsUpToItsLoss(t, g, log+string(rest))
}

func TestAStalledPipeDoesNotHoldUpTheEnd(t *testing.T) {
	g, _, _, readUntil := startPiped(t)
	readUntil(rig.Ready)
	must(t, flood(g.Addr, 2000))
	g.Stop(t)
}

func TestABrokenPipeDoesNotEndDNS(t *testing.T) {
	g, pipe, _, readUntil := startPiped(t)
	readUntil(rig.Ready)
	must(t, pipe.Close())
	must(t, flood(g.Addr, 5000))
}
