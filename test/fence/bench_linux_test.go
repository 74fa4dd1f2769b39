package fence

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Each benchmark takes turns without and with the fence, and reports the medians.
const rounds = 7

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

// BenchmarkNewHost times a query for a host that is not cached and needs a grant in the kernel, with upstream 1 ms away.
// It also counts the writes to the kernel that asking for those hosts again causes.
func BenchmarkNewHost(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	const hosts = 500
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
	cachedWrites := 0
	for round := range rounds {
		g := startGuard(b, corefile("audit stdout denials"))
		latency.open = append(latency.open, askAll(round))
		g.Stop(b)

		g = startGuard(b, fenced("audit stdout denials"))
		latency.fenced = append(latency.fenced, askAll(round))
		before := metric(b, "writes_total")
		askAll(round)
		cachedWrites += metric(b, "writes_total") - before
		g.Stop(b)
		removeFence(b)
	}
	latency.report(b, "µs")
	b.ReportMetric(float64(cachedWrites), "writes-for-cached-answers")
}

func removeFence(b *testing.B) { rig.Must(b, rig.Binary(b, "dnsguard"), "fence", "remove") }

// A destination is a port of api.test, and what to send there first.
type destination struct {
	name     string
	port     int
	greeting []byte
}

// BenchmarkConnections measures what the fence costs a connection, with the audit on. By name, a connection starts
// with a real TLS hello, which the world echoes: no side does any cryptography that would hide the fence's share.
func BenchmarkConnections(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	destinations := []destination{{"by-address", 4444, helloFor(b, "api.test")}, {"by-name", 443, helloFor(b, "api.test")}}
	newWorld(b, records).do(func() {
		for _, d := range destinations {
			serve(b, fmt.Sprint(":", d.port), d.serve)
		}
	})
	rate, latency, throughput := make([]turns, len(destinations)), make([]turns, len(destinations)), make([]turns, len(destinations))
	measure := func(side func(*turns) *[]float64) {
		// The whole process becomes the agent: tying each caller to a thread would cost more than the fence does.
		if err := syscall.Seteuid(agentUID); err != nil {
			b.Fatal(err)
		}
		defer func() { _ = syscall.Seteuid(0) }()
		note := func(t *turns, value float64) { *side(t) = append(*side(t), value) }
		for i, d := range destinations {
			note(&rate[i], d.rate(b, 16, 400))
			note(&latency[i], 1e6/d.rate(b, 1, 1500))
			note(&throughput[i], d.gigabits(b))
		}
	}
	for range rounds {
		measure(func(t *turns) *[]float64 { return &t.open })
		g := startGuard(b, fenced("allow api.test:443,4444"))
		resolve(b, "api.test")
		measure(func(t *turns) *[]float64 { return &t.fenced })
		g.Stop(b)
		removeFence(b)
	}
	for i, d := range destinations {
		rate[i].report(b, d.name+"-conns/s")
		latency[i].report(b, d.name+"-µs")
		throughput[i].report(b, d.name+"-Gbit/s")
	}
}

// helloFor returns the first flight of a TLS client.
func helloFor(b *testing.B, host string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: host}).Handshake() }()
	hello := make([]byte, 16<<10)
	n, err := server.Read(hello)
	if err != nil {
		b.Fatal(err)
	}
	return hello[:n]
}

// serve echoes the greeting, and then reads until the client has no more to say.
func (d destination) serve(conn net.Conn) {
	buffer := make([]byte, len(d.greeting))
	if _, err := io.ReadFull(conn, buffer); err != nil {
		return
	}
	_, _ = conn.Write(buffer)
	if _, err := conn.Read(buffer); err != nil {
		return
	}
	for buffer = make([]byte, 1<<20); ; {
		if _, err := conn.Read(buffer); err != nil {
			return
		}
	}
}

func (d destination) open() (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(93, 0, 0, 1), Port: d.port})
	if err != nil {
		return nil, err
	}
	_, writeErr := conn.Write(d.greeting)
	_, readErr := io.ReadFull(conn, make([]byte, len(d.greeting)))
	return conn, errors.Join(writeErr, readErr)
}

// rate returns how many connections a second some callers open, use and close.
func (d destination) rate(b *testing.B, callers, each int) float64 {
	var group sync.WaitGroup
	start := time.Now()
	for range callers {
		group.Go(func() {
			for n := 0; n < each && !b.Failed(); n++ {
				conn, err := d.open()
				if err == nil {
					// Without lingering, nothing is left in TIME_WAIT to slow the next turn.
					err = errors.Join(conn.SetLinger(0), conn.Close())
				}
				if err != nil {
					b.Error(err)
				}
			}
		})
	}
	group.Wait()
	return float64(callers*each) / time.Since(start).Seconds()
}

func (d destination) gigabits(b *testing.B) float64 {
	const writes, size = 1024, 1 << 20
	conn, err := d.open()
	if err != nil {
		b.Fatal(err)
	}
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
