package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// keepAsking asks for A records over UDP until finish, which returns how many it asked. Every query must get a reply.
func keepAsking(t *testing.T, g *rig.Guard, askers int, name func(i int) string, check func(name string, reply *dns.Msg)) (finish func() int) {
	var done atomic.Bool
	var asked atomic.Int64
	var running sync.WaitGroup
	for range askers {
		running.Go(func() {
			for client := (dns.Client{Timeout: rig.Patience / 3}); !done.Load(); time.Sleep(time.Millisecond) {
				name := name(int(asked.Add(1)))
				reply, _, err := client.Exchange(rig.Query(name, dns.TypeA), g.Addr)
				if err != nil {
					t.Errorf("%s: %v", name, err)
					return
				}
				check(name, reply)
			}
		})
	}
	finish = func() int {
		done.Store(true)
		running.Wait()
		return int(asked.Load())
	}
	t.Cleanup(func() { finish() })
	return finish
}

func scrape(t *testing.T, addr string) string {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + addr + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

// metric sums the series that start with prefix.
func metric(metrics, prefix string) (sum float64) {
	for _, match := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(prefix)+`\S* (\S+)$`).FindAllStringSubmatch(metrics, -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		sum += value
	}
	return sum
}

// replaceList renames a new list over the old, dated so that a reload need not wait for it.
func replaceList(t *testing.T, dir, name, content string) {
	t.Helper()
	path, longAgo := rig.WriteFile(t, dir, name+".new", content), time.Now().Add(-time.Hour)
	if err := os.Chtimes(path, longAgo, longAgo); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path, filepath.Join(dir, name)); err != nil {
		t.Fatal(err)
	}
}

func TestHundredReloadsAndListEditsUnderLoad(t *testing.T) {
	upstream, metrics := rig.NewUpstream(t, anyHost), rig.FreeAddr(t)
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: upstream.Addr}
	replaceList(t, g.Dir, "deny", "evil.any.test\n")
	corefile := func(plugins, rules string) string {
		return g.Block("prometheus " + metrics + "\n" + plugins + "\nguard {\ndeny_file deny\ntimeout 1m\n" + rules + "\n}")
	}
	g.Start(t, corefile("", ""))
	g.Ask(t, "warm.any.test", dns.TypeA)
	before := scrape(t, metrics)

	finish := keepAsking(t, g, 4, func(i int) string {
		return []string{"evil.any.test", "good.any.test", fmt.Sprintf("n%d.any.test", i)}[i%3]
	},
		func(name string, reply *dns.Msg) {
			if denied := name == "evil.any.test"; denied != (reasonOf(reply) == "domain_denied") || denied == (len(reply.Answer) == 1) {
				t.Errorf("%s: got %s", name, reply)
			}
		})
	for i := range 100 {
		replaceList(t, g.Dir, "deny", fmt.Sprintf("edit%d.test\nevil.any.test\n", i))
		// Among the good reloads: a typo, a port that is taken, and the fast path going off.
		text, good := corefile("", ""), true
		switch i % 10 {
		case 3:
			text, good = corefile("", "unlisted alow"), false
		case 5:
			text, good = text+".:53 {\nbind 192.0.2.1\nguard\n}\n", false
		case 7:
			text = corefile("acl", "")
		case 9: // the watcher's turn at an edit
			seen := strings.Count(g.Output(), "Loaded deny")
			rig.Eventually(t, "the edit", func() bool { return strings.Count(g.Output(), "Loaded deny") > seen })
		}
		if g.Reload(t, text) != good {
			t.Fatalf("reload %d: want taken = %v", i, good)
		}
	}
	asked := finish() + 1

	// The forward plugin keeps idle sockets to upstream; a last reload closes them.
	g.Reload(t, corefile("", ""))
	rig.Eventually(t, "goroutines and descriptors to return to their start", func() bool {
		after := scrape(t, metrics)
		return metric(after, "go_goroutines") <= metric(before, "go_goroutines")+2 && metric(after, "process_open_fds") <= metric(before, "process_open_fds")+2
	})
	counted := metric(scrape(t, metrics), "coredns_guard_decisions_total")
	if failed := metric(scrape(t, metrics), "coredns_guard_reload_failures_total"); failed != 20 {
		t.Errorf("counted %v failed reloads", failed)
	}
	g.Stop(t)
	audited := 0
	for _, line := range auditLines(t, g.Output()) {
		audited += line.Count
	}
	if audited != asked || int(counted) != asked {
		t.Errorf("asked %d, audited %d, counted %v", asked, audited, counted)
	}
	for _, query := range upstream.Queries() {
		if query.Question[0].Name == "evil.any.test." {
			t.Fatal("the denied name went upstream")
		}
	}
}

func TestReloadPluginStillWatchesAfterSIGUSR1(t *testing.T) {
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "reload 2s 0s\nguard")
	g.Reload(t, g.Block("reload 2s 0s\nguard"))
	rig.WriteFile(t, g.Dir, "Corefile", g.Block("guard {\ndeny any.test\n}"))
	rig.Eventually(t, "the new policy", func() bool { return reasonOf(g.Ask(t, "a.any.test", dns.TypeA)) == "domain_denied" })
}

func TestImportEditedDuringAReloadIsLoaded(t *testing.T) {
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	// The hosts plugin holds the reload up for as long as its file, a named pipe, has a writer.
	pipe := filepath.Join(g.Dir, "hosts")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	rig.WriteFile(t, g.Dir, "rules", "guard\nhosts hosts {\nreload 0s\nfallthrough\n}\n")
	rig.WriteFile(t, g.Dir, "Corefile", g.Block("reload 2s 0s\nimport rules"))
	if err := g.Cmd.Process.Signal(syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	var writer *os.File
	rig.Eventually(t, "the reload to open the pipe", func() bool {
		writer, _ = os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return writer != nil
	})
	rig.WriteFile(t, g.Dir, "rules", "guard {\ndeny any.test\n}\n")
	_, _ = os.Remove(pipe), writer.Close()
	rig.Eventually(t, "the edit", func() bool { return reasonOf(g.Ask(t, "a.any.test", dns.TypeA)) == "domain_denied" })
}

func TestReloadRefusesBlocksThatSpellOneAddressDifferently(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	block := func(zone, bind, rule string) string {
		return fmt.Sprintf("%s:1053 {\n%s\nguard {\n%s\n}\nforward . %s\n}\n", zone, bind, rule, g.Upstream)
	}
	for _, c := range []struct{ rootBind, zone, bind, want string }{
		{"bind 0.0.0.0", ".", "bind ::", "the same bind line"},
		{"", "a.any.test", "bind 0.0.0.0", "the same bind line"},
		{"bind 0.0.0.0 ::", "a.any.test", "bind ::", "the same bind line"},
		{"bind 127.0.0.1", ".", "bind ::ffff:127.0.0.1", "two blocks serve ."},
	} {
		seen := len(g.Output())
		if g.Reload(t, block(".", c.rootBind, "")+block(c.zone, c.bind, "unlisted deny")) || !strings.Contains(g.Output()[seen:], c.want) {
			t.Errorf("%+v: %s", c, g.Output()[seen:])
		}
	}
	if !g.Reload(t, block(".", "bind 0.0.0.0 ::", "")+block("a.any.test", "bind :: 0.0.0.0", "unlisted deny")) {
		t.Fatal("blocks with the same addresses were refused")
	}
	g.Addr = "127.0.0.1:1053"
	if denied, allowed := g.Ask(t, "a.any.test", dns.TypeA), g.Ask(t, "b.any.test", dns.TypeA); len(denied.Answer) != 0 || len(allowed.Answer) != 1 {
		t.Errorf("got\n%s\n%s", denied, allowed)
	}
}

func TestUnreadOutputHoldsUpNeitherReloadNorExit(t *testing.T) {
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
	unread, output, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	defer output.Close()
	cmd := exec.Command(rig.Binary(t, "dnsguard"), "-conf", rig.WriteFile(t, g.Dir, "Corefile", g.Block("guard {\nunlisted deny\n}")))
	cmd.Stdout = output
	g.Process = rig.Spawn(t, cmd)
	if _, err := unread.Read(make([]byte, 1)); err != nil { // the first byte of the line that says it is ready
		t.Fatal(err)
	}
	for i := range 2000 {
		g.Ask(t, fmt.Sprintf("n%d.any.test", i), dns.TypeA)
	}
	rig.WriteFile(t, g.Dir, "Corefile", g.Block("guard"))
	if err := cmd.Process.Signal(syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "the new policy", func() bool { return len(g.Ask(t, "a.any.test", dns.TypeA).Answer) == 1 })
	if code := g.Stop(t); code != 0 {
		t.Errorf("exit %d", code)
	}
}

func TestFastPathGoesOnAndOffWithoutLoss(t *testing.T) {
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	finish := keepAsking(t, g, 32, func(i int) string { return fmt.Sprintf("n%d.any.test", i%500) }, func(name string, reply *dns.Msg) {
		if len(reply.Answer) != 1 {
			t.Errorf("%s: got %s", name, reply)
		}
	})
	const guard = "guard {\ntimeout 1m\naudit audit.log\n}"
	for range 40 {
		g.Reload(t, g.Block("acl\n"+guard))
		g.Reload(t, g.Block(guard)+".:53 {\nbind 192.0.2.1\nguard\n}\n")
		g.Reload(t, g.Block(guard))
	}
	finish()
}
