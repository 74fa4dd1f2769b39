package audit_test

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

// writeLog has the real writer make a chained log in which every host differs,
// as does every other domain. One decision in five is a denial.
func writeLog(b *testing.B, path string, lines int) {
	var outputs audit.Outputs
	l, err := outputs.Open(audit.Config{Path: path, Key: []byte(key)})
	if err != nil {
		b.Fatal(err)
	}
	agents := make([]string, 64)
	for i := range agents {
		agents[i] = fmt.Sprintf("agents/research-%04x", i*977)
	}
	addrs := []netip.Addr{netip.MustParseAddr("93.184.216.34"), netip.MustParseAddr("10.0.0.5")}
	start := time.Now()
	for i := range lines {
		d := verdict.Decision{
			Outcome: verdict.Allow, Host: fmt.Sprintf("h%d.site%d.example", i, i%2*i), Qtype: "A", Resolved: addrs[:1],
			Client: netip.AddrFrom4([4]byte{10, 42, 1, byte(i % 64)}), Agent: agents[i%64], Profile: "research",
			Rule: verdict.Rule{Directive: verdict.RuleUnlisted, Pattern: "allow"},
		}
		if i%5 == 0 {
			d.Outcome, d.Reason, d.Resolved = verdict.Deny, verdict.PrivateIPRange, addrs
			d.Rule = verdict.Rule{Directive: verdict.RuleBaseline, Pattern: "10.0.0.0/8"}
		}
		l.Record(&d, start.Add(time.Duration(i)*time.Millisecond))
		if i%20_000 == 0 {
			awaitWriter(b, path, start.Add(time.Duration(i)*time.Millisecond))
		}
	}
	if err := l.Close(); err != nil || outputs.Dropped() > 0 {
		b.Fatal(err, outputs.Dropped())
	}
}

// awaitWriter waits until the file ends in the line of that time.
func awaitWriter(b *testing.B, path string, at time.Time) {
	file, err := os.Open(path)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	rig.Eventually(b, "the writer", func() bool {
		tail := make([]byte, 512)
		size, _ := file.Seek(0, io.SeekEnd)
		_, _ = file.ReadAt(tail, max(0, size-512))
		return strings.Contains(string(tail), at.UTC().Format(audit.TimeLayout))
	})
}

// BenchmarkRead reads b.N lines. Run it with -benchtime 10000000x, which needs 3.5 GB in TMPDIR.
func BenchmarkRead(b *testing.B) {
	rig.Need(b, "jq")
	dir := b.TempDir()
	path := filepath.Join(dir, "audit.log")
	writeLog(b, path, b.N)
	run := func(program string, args ...string) (seconds, megabytes float64) {
		cmd, start := exec.Command(program, append(args, path)...), time.Now()
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			b.Fatal(cmd, err)
		}
		peak := float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		if runtime.GOOS == "linux" {
			peak *= 1024
		}
		return time.Since(start).Seconds(), peak / 1e6
	}
	jq, _ := run("jq", "-c", ".host")
	b.ReportMetric(jq, "jq-s")
	for _, args := range [][]string{{"audit", "report"}, {"audit", "verify", "-key", rig.WriteFile(b, dir, "key", key)}} {
		seconds, megabytes := run(rig.Binary(b, "dnsguard"), args...)
		b.ReportMetric(seconds, args[1]+"-s")
		b.ReportMetric(jq/seconds, args[1]+"-x-jq")
		b.ReportMetric(megabytes, args[1]+"-MB")
	}
	b.ReportMetric(0, "ns/op")
}
