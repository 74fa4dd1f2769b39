package fence

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
)

// Each benchmark takes turns without and with the fence, and reports the medians.
const rounds = 15

// turns holds the results of each turn without the fence, and of each with it.
type turns struct{ open, fenced []float64 }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (t turns) report(b *testing.B, unit string) {
	open, fenced := median(t.open), median(t.fenced)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(open, "open-"+unit)
	b.ReportMetric(fenced, "fenced-"+unit)
	b.ReportMetric(100*(fenced/open-1), "%change-"+unit)
}

// BenchmarkNewHost times a query for a host that is not held, with upstream 1 ms away.
// It also counts the writes to the kernel that asking for those hosts again causes.
func BenchmarkNewHost(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	const hosts = 1000
	numbered := numberedHosts(2)
	newWorld(b, "").SetScript(func(query, reply *dns.Msg, overTCP bool) *dns.Msg {
		time.Sleep(time.Millisecond)
		return numbered(query, reply, overTCP)
	})
	askAll := func(round int) float64 {
		conn := mustDial(b, "udp", guardAddr)
		defer conn.Close()
		var took []float64
		for n := range hosts {
			query, start := rig.Query(fmt.Sprintf("%d.test", round*hosts+n), dns.TypeA), time.Now()
			if reply, err := exchange(conn, query); err != nil || len(reply.Answer) == 0 {
				b.Fatal(err, reply)
			}
			took = append(took, time.Since(start).Seconds()*1e6)
		}
		return median(took)
	}

	var latency turns
	heldWrites := 0
	for round := range rounds {
		g := startGuard(b, corefile("audit stdout denials"))
		latency.open = append(latency.open, askAll(round))
		g.Stop(b)

		g = startGuard(b, fenced("audit stdout denials"))
		latency.fenced = append(latency.fenced, askAll(round))
		before := metric(b, "writes_total")
		askAll(round)
		heldWrites += metric(b, "writes_total") - before
		g.Stop(b)
		rig.Must(b, rig.Binary(b, "dnsguard"), "fence", "remove")
	}
	latency.report(b, "µs")
	b.ReportMetric(float64(heldWrites), "writes-for-held-answers")
}

// BenchmarkTraffic measures connections and throughput at 100,000 grants. A fence
// brings conntrack with it, so it also compares with a pod that has conntrack already,
// as one has under Docker Compose or a service mesh.
func BenchmarkTraffic(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	const grants = 100_000
	newWorld(b, "").do(func() {
		serve(b, ":80", func(conn net.Conn) {
			for buffer := make([]byte, 1<<20); ; {
				if _, err := conn.Read(buffer); err != nil {
					return
				}
			}
		})
	})
	var rate, trackedRate, throughput turns
	for range rounds {
		rate.open, throughput.open = append(rate.open, connectionRate(b, grants)), append(throughput.open, gigabits(b))

		nft(b, "table inet tracked { chain output { type nat hook output priority -100; ip daddr 127.0.0.11 dnat ip to 127.0.0.1; }; }")
		trackedRate.open = append(trackedRate.open, connectionRate(b, grants))
		nft(b, "delete table inet tracked")

		raiseFull(b, grants)
		debug.FreeOSMemory()
		time.Sleep(time.Second) // the kernel resizes the sets in the background
		rate.fenced, throughput.fenced = append(rate.fenced, connectionRate(b, grants)), append(throughput.fenced, gigabits(b))
		if _, err := fence.RemoveLeftover(); err != nil {
			b.Fatal(err)
		}
		time.Sleep(time.Second) // the kernel frees the table in the background
	}
	trackedRate.fenced = rate.fenced
	rate.report(b, "conns/s")
	trackedRate.report(b, "conns/s-with-conntrack")
	throughput.report(b, "Gbit/s")
}

// raiseFull leaves only the table behind, so that the callers' garbage collector has no ledger to scan.
func raiseFull(b *testing.B, grants int) {
	f, err := fence.Open(strictObserver{b})
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	gate := f.Gate(allowAll, 0)
	if err := f.Apply(fence.Rules{Listeners: []netip.AddrPort{netip.MustParseAddrPort(guardAddr)}}, gate); err != nil {
		b.Fatal(err)
	}
	web := https.Union(verdict.Ports{{First: 80, Last: 80}})
	for n := range grants {
		if err := give(gate, verdict.Host(fmt.Sprintf("%d.test", n)), nthAddr(n), web, time.Hour, time.Now()); err != nil {
			b.Fatal(err)
		}
	}
}

// connectionRate opens, uses and closes connections to many addresses, enough at once to keep every core busy.
func connectionRate(b *testing.B, addrs int) float64 {
	const callers, each = 16, 2500
	connect := func(n int) error {
		conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: nthAddr(n * 7919 % addrs).AsSlice(), Port: 443})
		if err != nil {
			return err
		}
		// Without lingering, nothing is left in TIME_WAIT to slow the next turn.
		return errors.Join(roundTrip(conn), conn.SetLinger(0), conn.Close())
	}
	// The whole process becomes the agent: tying each caller to a thread would cost more than the fence does.
	if err := syscall.Seteuid(agentUID); err != nil {
		b.Fatal(err)
	}
	defer func() { _ = syscall.Seteuid(0) }()
	var group sync.WaitGroup
	start := time.Now()
	for caller := range callers {
		group.Go(func() {
			for n := 0; n < each && !b.Failed(); n++ {
				if err := connect(caller*each + n); err != nil {
					b.Error(err)
				}
			}
		})
	}
	group.Wait()
	return callers * each / time.Since(start).Seconds()
}

func gigabits(b *testing.B) float64 {
	const writes, size = 2048, 1 << 20
	conn := mustDial(b, "tcp", nthAddr(1).String()+":80").(*net.TCPConn)
	defer conn.Close()
	buffer, start := make([]byte, size), time.Now()
	for range writes {
		if _, err := conn.Write(buffer); err != nil {
			b.Fatal(err)
		}
	}
	_ = conn.CloseWrite()
	_, _ = io.Copy(io.Discard, conn)
	return 8 * writes * size / 1e9 / time.Since(start).Seconds()
}
