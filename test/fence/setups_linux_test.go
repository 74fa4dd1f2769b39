package fence

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestEachZoneIsJudgedByItsOwnGuard(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	config := func(rule string) string {
		return strings.Replace(fenced(), ".:1053", "git.test:1053", 1) + fenced(rule)
	}
	g := startGuard(t, config("allow api.test"))
	resolve(t, "api.test", "git.test")
	wantOpen(t, "tcp 93.0.0.1:4443", "tcp 93.0.0.2:4443")

	g.mustReload(t, config("unlisted deny"))
	wantClosed(t, "tcp 93.0.0.1:4443")
	wantOpen(t, "tcp 93.0.0.2:4443")
}

func TestWithoutIPv6(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, records)
	sysctl(t, "net/ipv6/conf/all/disable_ipv6", "1")
	startGuard(t, fenced("allow api.test"))
	resolve(t, "api.test")
	wantOpen(t, "tcp 93.0.0.1:4443")
	wantClosed(t, "tcp 93.6.6.6:4443")
}

func TestFreshHostsConnectThroughReloads(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "").SetScript(numberedHosts(1))
	g := startGuard(t, fenced("allow *.test", "audit stdout denials"))
	var next atomic.Int64
	var done atomic.Bool
	var agents sync.WaitGroup
	connect := func(n int) error {
		conn, err := dial("udp", "93.8.8.8:53")
		if err != nil {
			return err
		}
		defer conn.Close()
		if reply, err := exchange(conn, rig.Query(fmt.Sprintf("%d.test", n), dns.TypeA)); err != nil || len(reply.Answer) != 1 {
			return fmt.Errorf("%v: %w", reply, err)
		}
		return try("tcp", nthAddr(n).String()+":4443")
	}
	for range 4 {
		agents.Go(func() {
			for !done.Load() {
				if err := connect(int(next.Add(1))); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	defer agents.Wait()
	defer done.Store(true)
	for i := range 20 {
		seen := next.Load()
		rig.Eventually(t, "more connections", func() bool { return next.Load() > seen+50 || t.Failed() })
		g.mustReload(t, fenced("allow *.test", "audit stdout denials", fmt.Sprintf("allow_literal 10.%d.0.0/16", i)))
	}
}

const literalsThatFit = fence.MaxLiterals / 10

// literalLines returns lines of ten ranges each, for every second address.
func literalLines(count int) (lines []string) {
	for n := range count {
		lines = append(lines, fmt.Sprintf("allow_literal 2606:2800::%x/128 22,4443,1001,1003,1005,1007,1009,1011,1013,1015", 2*n))
	}
	return lines
}

func TestManyLiterals(t *testing.T) {
	if !inPod(t) {
		return
	}
	newWorld(t, "")
	const fit = literalsThatFit
	config := func(count int) string { return fenced(literalLines(count)...) }
	g := startGuard(t, config(fit))
	if g.Reload(t, config(fit+1)) {
		t.Error("the guard took too many literals")
	}
	g.Await(t, fmt.Sprint("the fence holds ", fence.MaxLiterals))
	g.mustReload(t, config(fit))
	wantOpen(t, fmt.Sprintf("tcp [2606:2800::%x]:4443", 2*fit-2))
	wantClosed(t, fmt.Sprintf("tcp [2606:2800::%x]:4443", 2*fit-3))
}

// In a rootless container the guard has NET_ADMIN only in a user namespace, where it cannot enlarge its socket buffers.
func TestRootless(t *testing.T) {
	if !inPod(t) {
		return
	}
	if rig.Run(t, "", "unshare", "--map-root-user", "--net", "true").Code != 0 {
		rig.Skip(t, "user namespaces")
	}
	g := newGuard(t)
	g.Start(t, fenced(literalLines(literalsThatFit)...), "unshare", "--map-user=10053", "--map-group=10053", "--keep-caps", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh")
	g.mustReload(t, fenced(literalLines(literalsThatFit)...))
	if out := g.Output(); strings.Count(out, "The fence is active") != 2 || strings.Contains(out, "Built the fence again") {
		t.Error("the fence did not follow the reload")
	}
}
