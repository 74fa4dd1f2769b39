package proxy

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

const (
	rounds    = 5
	roundTime = time.Second
	allowLoad = "allow " + shortHost + " " + bulkHost + " " + idleHost
)

// firstCore is where the program under test runs. The clients and servers have the second.
var firstCore = []string{"taskset", "-c", "0"}

// subject is a program that a load goes through.
type subject struct {
	name string
	entry
	pid int
}

func newBench(b *testing.B) *sites.World {
	rig.Need(b, "taskset")
	w := sites.New(b)
	serveLoad(b, w)
	// Without this, a subject would inherit the closed connections of the one before.
	noTimeWait := func() {
		if err := os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0); err != nil {
			b.Error(err)
		}
	}
	noTimeWait()
	w.Do(noTimeWait)
	runtime.GOMAXPROCS(1)
	rig.Must(b, "taskset", "-a", "-p", "-c", "1", strconv.Itoa(os.Getpid()))
	return w
}

func startBenchGuard(b *testing.B, w *sites.World, lines string) *rig.Guard {
	g := &rig.Guard{Addr: rig.FreeAddr(b), Dir: b.TempDir(), Upstream: w.Addr}
	g.Start(b, g.Block("guard {\n"+allowLoad+"\naudit audit.jsonl\n"+lines+"\n}"), firstCore...)
	return g
}

func cpuSeconds(b *testing.B, pid int) (seconds float64) {
	threads, err := procfs.AllThreads(pid)
	if err != nil {
		b.Fatal(err)
	}
	for _, thread := range threads {
		stat, _ := thread.Schedstat()
		seconds += float64(stat.RunningNanoseconds) / 1e9
	}
	return seconds
}

// compare runs a load through each subject in turns, and prints the medians.
func compare(b *testing.B, unit string, clients int, work load, subjects ...subject) {
	rates, perCore := make([][]float64, len(subjects)), make([][]float64, len(subjects))
	for range rounds {
		for i, s := range subjects {
			var group errgroup.Group
			done := make([]float64, clients)
			start, cpu := time.Now(), cpuSeconds(b, s.pid)
			for client := range clients {
				group.Go(func() (err error) {
					done[client], err = work(s.entry, start.Add(roundTime))
					return err
				})
			}
			if err := group.Wait(); err != nil {
				b.Fatalf("%s: %v", s.name, err)
			}
			var sum float64
			for _, n := range done {
				sum += n
			}
			rates[i] = append(rates[i], sum/time.Since(start).Seconds())
			perCore[i] = append(perCore[i], sum/(cpuSeconds(b, s.pid)-cpu))
		}
	}
	for i, s := range subjects {
		slices.Sort(rates[i])
		slices.Sort(perCore[i])
		fmt.Printf("%-16s %7.0f %s/s (%.0f to %.0f), %.0f for each second of its CPU time\n",
			s.name, rates[i][rounds/2], unit, rates[i][0], rates[i][rounds-1], perCore[i][rounds/2])
	}
}

func BenchmarkProxyBesideSquid(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	w, addr := newBench(b), rig.FreeAddr(b)
	g := startBenchGuard(b, w, "proxy "+addr)
	squid := w.Squid(b, "acl allowed dstdomain "+shortHost+" "+bulkHost+"\nhttp_access allow allowed\nhttp_access deny all", firstCore...)
	both := []subject{
		{"dnsguard", entry{addr: addr, explicit: true}, g.Cmd.Process.Pid},
		{"Squid", entry{addr: squid.Addr, explicit: true}, squid.Cmd.Process.Pid},
	}
	compare(b, "connections", 32, connections, both...)
	compare(b, "MB", 4, megabytes, both...)
	compare(b, "requests", 32, requests, both...)
}

func startHAProxy(b *testing.B, name, options string) subject {
	rig.Need(b, "haproxy")
	dir, addr := b.TempDir(), rig.FreeAddr(b)
	config := rig.WriteFile(b, dir, "haproxy.cfg", fmt.Sprintf(`global
	nbthread 1
	maxconn 2000
	log stdout format raw local0
defaults
	mode tcp
	log global
	timeout connect 5s
	timeout client 1m
	timeout server 1m
	%s
frontend in
	bind %s
	option tcplog
	tcp-request inspect-delay 10s
	tcp-request content accept if { req.ssl_hello_type 1 }
	use_backend short if { req.ssl_sni -i %s }
	use_backend bulk if { req.ssl_sni -i %s }
backend short
	server one %s:443
backend bulk
	server one %s:443
`, options, addr, shortHost, bulkHost, shortAddr, bulkAddr))
	cmd := exec.Command(firstCore[0], append(firstCore[1:], "haproxy", "-db", "-f", config)...)
	log, err := os.Create(dir + "/log")
	if err != nil {
		b.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout = log
	s := subject{name, entry{addr: addr}, rig.Spawn(b, cmd).Cmd.Process.Pid}
	rig.Eventually(b, "HAProxy", func() bool {
		conn, err := s.dial()
		return err == nil && conn.Close() == nil
	})
	return s
}

func BenchmarkGatewayBesideHAProxy(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	g := startBenchGuard(b, newBench(b), "gateway 127.0.0.1")
	gateway := subject{"dnsguard", entry{addr: "127.0.0.1:443"}, g.Cmd.Process.Pid}
	haproxy := startHAProxy(b, "HAProxy", "")
	compare(b, "connections", 32, connections, gateway, haproxy)
	compare(b, "MB", 4, megabytes, gateway, haproxy, startHAProxy(b, "HAProxy, splice", "option splice-response"))
}

// BenchmarkIdleConnections opens 10,000 tunnels, or as many as the limit on open files lets a guard have.
func BenchmarkIdleConnections(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	addr := rig.FreeAddr(b)
	g := startBenchGuard(b, newBench(b), "proxy "+addr)
	resident := func() float64 {
		process, _ := procfs.NewProc(g.Cmd.Process.Pid)
		stat, err := process.Stat()
		if err != nil {
			b.Fatal(err)
		}
		return float64(stat.ResidentMemory()) / 1e6
	}
	before, count := resident(), min(10_000, proxy.Limit()*9/10)
	hello, buf := clientHello(idleHost), make([]byte, answerSize)
	for i := range count {
		client := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 1, byte(i % 100)}), 0)
		conn, err := entry{addr, true, client}.greet(idleHost, hello, buf)
		if err != nil {
			b.Fatal(i, err)
		}
		defer conn.Close()
	}
	time.Sleep(2 * time.Second)
	cpu := cpuSeconds(b, g.Cmd.Process.Pid)
	time.Sleep(3 * time.Second)
	after := resident()
	fmt.Printf("%d idle connections: %.0f MB before, %.0f MB after, %.1f kB each, %.1f%% of a core\n",
		count, before, after, (after-before)*1e3/float64(count), (cpuSeconds(b, g.Cmd.Process.Pid)-cpu)/3*100)
}
