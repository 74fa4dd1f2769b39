package fence

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/procfs"

	"github.com/dnsguard/dnsguard/test/rig"
)

// askMany asks for the hosts "N.zone", some at a time, and returns how many resolved.
func askMany(tb testing.TB, hosts int, zone string) int {
	var next, resolved atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		conn := mustDial(tb, "udp", guardAddr)
		callers.Go(func() {
			defer conn.Close()
			for n := next.Add(1); n <= int64(hosts); n = next.Add(1) {
				reply, err := exchange(conn, rig.Query(fmt.Sprintf("%d.%s", n, zone), dns.TypeA))
				if err != nil {
					tb.Error(err)
					return
				}
				if reply.Rcode == dns.RcodeSuccess {
					resolved.Add(1)
				}
			}
		})
	}
	callers.Wait()
	return int(resolved.Load())
}

// editAtScale denies a zone with many grants by an edit of a list, while a client keeps asking for a cached name.
// It returns how long the grants stayed open, and the longest that the client waited.
func editAtScale(tb testing.TB, hosts, addrsEach int) (closedAfter, longestWait time.Duration) {
	newWorld(tb, records).SetScript(numberedHosts(addrsEach))
	g := newGuard(tb)
	rig.WriteFile(tb, g.Dir, "denied", "evil.test\n")
	g.start(tb, fenced("deny_file denied", "ports 4443", "audit stdout denials"))
	if resolved := askMany(tb, hosts, "many.test"); resolved != hosts {
		tb.Fatalf("%d of %d hosts resolved", resolved, hosts)
	}
	kept := fmt.Sprint(hosts+1, ".kept.test")
	resolve(tb, kept)

	var done atomic.Bool
	var client sync.WaitGroup
	conn := mustDial(tb, "udp", guardAddr)
	client.Go(func() {
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			start := time.Now()
			if reply, err := exchange(conn, rig.Query(kept, dns.TypeA)); err != nil || reply.Rcode != dns.RcodeSuccess {
				tb.Errorf("during the edit: %v %v", err, reply)
				return
			}
			longestWait = max(longestWait, time.Since(start))
		}
	})
	rig.WriteFile(tb, g.Dir, "denied", "evil.test\nmany.test\n")
	start := time.Now()
	g.Await(tb, "Loaded denied: 2 rules") // which it logs once the kernel has followed
	closedAfter = time.Since(start)
	done.Store(true)
	client.Wait()

	for n := 1; n <= hosts; n += hosts / 20 {
		wantClosed(tb, "tcp "+nthAddr(n*addrsEach).String()+":4443")
	}
	wantOpen(tb, "tcp "+nthAddr((hosts+1)*addrsEach).String()+":4443")
	if left, repairs := metric(tb, "grants"), metric(tb, "repairs_total"); left != addrsEach || repairs > 0 {
		tb.Errorf("%d grants are left, after %d repairs", left, repairs)
	}
	return closedAfter, longestWait
}

func TestAListEditAtManyGrants(t *testing.T) {
	if inPod(t) {
		editAtScale(t, 1000, 20)
	}
}

func BenchmarkListEdit(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	closedAfter, longestWait := editAtScale(b, 100_000, 1)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(closedAfter.Seconds(), "s-until-closed")
	b.ReportMetric(longestWait.Seconds()*1e3, "ms-longest-wait")
}

// BenchmarkLongChains measures the guard's memory when each of 100,000 hosts has eight long CNAME targets.
func BenchmarkLongChains(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	numbered, padding := numberedHosts(1), strings.Repeat(strings.Repeat("a", 55)+".", 4)
	newWorld(b, "").SetScript(func(query, reply *dns.Msg, overTCP bool) *dns.Msg {
		reply = numbered(query, reply, overTCP)
		host := query.Question[0].Name
		owner, addresses := host, reply.Answer
		reply.Answer, reply.Compress = nil, true
		for i := range 8 {
			target := fmt.Sprintf("c%d.%s%s", i, padding, host)
			reply.Answer = append(reply.Answer, &dns.CNAME{Hdr: dns.RR_Header{Name: owner, Rrtype: dns.TypeCNAME, Class: dns.ClassINET, Ttl: 600}, Target: target})
			owner = target
		}
		for _, rr := range addresses {
			rr.Header().Name = owner
			reply.Answer = append(reply.Answer, rr)
		}
		return reply
	})
	g := startGuard(b, fenced("audit /dev/null"))
	resolved := askMany(b, 100_000, "test")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(resolved), "hosts-granted")
	b.ReportMetric(g.peakMegabytes(b), "peak-MB")
}

func (g *guard) peakMegabytes(tb testing.TB) float64 {
	process, err := procfs.NewProc(g.Cmd.Process.Pid)
	if err != nil {
		tb.Fatal(err)
	}
	status, err := process.NewStatus()
	if err != nil {
		tb.Fatal(err)
	}
	return float64(status.VmHWM) / 1e6
}
