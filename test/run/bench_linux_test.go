package run

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/dnsguard/dnsguard/test/rig"
)

// contender is one way to run a command. The command follows its line.
type contender struct{ name, line string }

// slirp starts a command in a new network namespace, once slirp4netns serves that with its fastest MTU.
const slirp = `exec {go}<> <(:) {ready}<> <(:) {born}<> <(:)
unshare -Urn bash -c "echo >&$born; read <&$go; exec \"\$@\"" - "$@" <&0 & command=$!
read <&$born
slirp4netns --configure --mtu=65520 --ready-fd=$ready $command tap0 >/dev/null 2>&1 & helper=$!
read -N 1 <&$ready; echo >&$go
wait $command; status=$?; kill $helper; exit $status
`

const (
	benchRounds = 5
	benchTarget = "fast.example:443"
	benchAddr   = "93.184.216.50"
	// Each load runs for this many milliseconds a round.
	benchTime = "500"
)

// BenchmarkRun puts "dnsguard run" beside sandbox-runtime, whose srt must be on PATH, and slirp4netns.
// The contenders take turns, and each figure is the median of its rounds.
func BenchmarkRun(b *testing.B) {
	h := newHost(b)
	if h == nil {
		return
	}
	rig.Need(b, "srt", "slirp4netns", "bwrap", "socat", "rg")
	h.SetRecords(b, "fast.example. 600 A "+benchAddr)
	h.Handle(b, benchAddr+":443", serveLoad)
	rig.WriteFile(b, h.home, "slirp", slirp)
	rig.WriteFile(b, h.home, "srt.json", `{"network":{"allowedDomains":["fast.example"],"deniedDomains":[]},"filesystem":{"denyRead":[],"allowWrite":[],"denyWrite":[]}}`)
	// Most systems let every user open it.
	rig.Must(b, "sh", "-c", "mount -t tmpfs -o mode=755 tmpfs /dev/net && mknod -m 666 /dev/net/tun c 10 200")
	contenders := []contender{
		{"dnsguard run", "dnsguard run -allow fast.example --"},
		{"sandbox-runtime", "env PROBE_PROXY=HTTPS_PROXY srt --settings srt.json --"},
		{"slirp4netns", "bash slirp"},
		{"no sandbox", "env"},
	}
	load := func(args string) func(contender) float64 {
		return func(c contender) float64 {
			out := h.sh(b, "exec "+c.line+" probe "+args).want(0).Stdout
			rate, _ := strconv.ParseFloat(strings.TrimSuffix(out, "\nok\n"), 64)
			return rate
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, c := range contenders {
		fmt.Fprintf(table, "\t%s", c.name)
	}
	for _, row := range []struct {
		name    string
		measure func(contender) float64
	}{
		{"start and end, ms", func(c contender) float64 { return h.startTime(b, c) }},
		{"download, MB/s", load("pull " + benchTarget + " " + benchTime)},
		{"upload, MB/s", load("push " + benchTarget + " " + benchTime)},
		{"connections/s, 1 client", load("churn " + benchTarget + " " + benchTime + " 1")},
		{"connections/s, 8 clients", load("churn " + benchTarget + " " + benchTime + " 8")},
		{"resident memory, MB", func(c contender) float64 { return h.memory(b, c, "Pss") }},
		{"of that private, MB", func(c contender) float64 { return h.memory(b, c, "Pss_Anon") }},
	} {
		if !regexp.MustCompile(os.Getenv("DNSGUARD_BENCH_ROWS")).MatchString(row.name) {
			continue
		}
		figures := make([][]float64, len(contenders))
		for range benchRounds {
			for i, c := range contenders {
				figures[i] = append(figures[i], row.measure(c))
			}
		}
		fmt.Fprintf(table, "\n%s", row.name)
		for _, rounds := range figures {
			slices.Sort(rounds)
			fmt.Fprintf(table, "\t%.0f (%.0f-%.0f)", rounds[benchRounds/2], rounds[0], rounds[benchRounds-1])
		}
	}
	fmt.Fprintln(table)
}

// startTime returns the milliseconds that it takes to run true.
func (h *host) startTime(b *testing.B, c contender) float64 {
	cmd := h.command("exec " + c.line + " true")
	start := time.Now()
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%s: %v\n%s", c.name, err, out)
	}
	return time.Since(start).Seconds() * 1000
}

// memory sums one field of smaps_rollup, in megabytes, over all processes but the idle command.
func (h *host) memory(b *testing.B, c contender, field string) (total float64) {
	cmd := h.command("exec " + c.line + " probe serve tcp 127.0.0.1:0")
	input, _ := cmd.StdinPipe()
	process := rig.Spawn(b, cmd)
	process.Await(b, "serving")
	for _, pid := range append(descendants(cmd.Process.Pid), cmd.Process.Pid) {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		rollup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		if match := regexp.MustCompile(field + `: +(\d+) kB`).FindSubmatch(rollup); match != nil && string(name) != "probe\n" {
			kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
			total += kilobytes / 1000
		}
	}
	_ = input.Close()
	rig.Eventually(b, c.name+" to end", process.Exited)
	return total
}

// serveLoad reads a TLS hello and the probe's order.
func serveLoad(conn *net.TCPConn) {
	var request [4096]byte
	n, err := io.ReadAtLeast(conn, request[:], 5)
	order := 5 + int(binary.BigEndian.Uint16(request[3:]))
	if err == nil && n <= order {
		_, err = io.ReadAtLeast(conn, request[n:], order+1-n)
	}
	if err != nil {
		return
	}
	if request[order] == 'e' {
		_, _ = conn.Write(request[:1])
		return
	}
	move := map[byte]func([]byte) (int, error){'d': conn.Write, 'u': conn.Read}[request[order]]
	for buffer := make([]byte, 256<<10); err == nil; {
		_, err = move(buffer)
	}
}
