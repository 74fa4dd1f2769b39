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

// writeLog has the real writer make a chained log of that many hosts, half of them under
// one domain. One decision in five is a denial, and one in five is a connection.
func writeLog(b *testing.B, path string, lines, hosts int) {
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
			Outcome: verdict.Allow, Host: fmt.Sprintf("h%d.site%d.example", i%hosts, i%hosts%2*(i%hosts)), Qtype: "A", Resolved: addrs[:1],
			Client: netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}), Agent: agents[i%64], Profile: "research",
			Rule: verdict.Rule{Directive: verdict.RuleUnlisted, Pattern: "allow"},
		}
		if i%5 == 0 {
			d.Outcome, d.Reason, d.Resolved = verdict.Deny, verdict.PrivateIPRange, addrs
			d.Rule = verdict.Rule{Directive: verdict.RuleBaseline, Pattern: "10.0.0.0/8"}
		}
		if i%5 == 1 {
			d.Qtype, d.Protocol, d.Address, d.Port = "", verdict.TLS, addrs[0], 443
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

// BenchmarkRead reads b.N lines. Run it with -benchtime 2000000x, which needs 700 MB in TMPDIR.
func BenchmarkRead(b *testing.B) {
	b.Run("distinct", func(b *testing.B) { benchmarkRead(b, b.N) })
	b.Run("5000hosts", func(b *testing.B) { benchmarkRead(b, 5000) })
}

func benchmarkRead(b *testing.B, hosts int) {
	rig.Need(b, "jq")
	dir := b.TempDir()
	path := filepath.Join(dir, "audit.log")
	writeLog(b, path, b.N, hosts)
	run := func(name, program string, args ...string) {
		log, err := os.Open(path)
		if err != nil {
			b.Fatal(err)
		}
		defer log.Close()
		cmd, start := exec.Command(program, args...), time.Now()
		cmd.Stdin, cmd.Stderr = log, os.Stderr
		if err := cmd.Run(); err != nil {
			b.Fatal(cmd, err)
		}
		peak := float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		if runtime.GOOS == "linux" {
			peak *= 1024
		}
		b.ReportMetric(time.Since(start).Seconds(), name+"-s")
		b.ReportMetric(peak/1e6, name+"-MB")
	}
	dnsguard := rig.Binary(b, "dnsguard")
	run("jq", "jq", "-c", ".host")
	run("report", dnsguard, "audit", "report")
	run("html", dnsguard, "audit", "report", "-html")
	run("tail", dnsguard, "audit", "tail")
	run("verify", dnsguard, "audit", "verify", "-key", rig.WriteFile(b, dir, "key", key))
	if hosts < b.N { // An allowlist of millions of names is refused.
		run("suggest", dnsguard, "audit", "suggest")
	}
	b.ReportMetric(0, "ns/op")
}
