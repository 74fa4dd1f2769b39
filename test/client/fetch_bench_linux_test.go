package client_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/test/rig"
)

// manual returns a page of about size bytes: a menu, an article whose links all differ, and a footer.
func manual(size int) string {
	const section = `<h2 id="s%d">Step %[1]d</h2><p>The guard reads a page, and says <em>what</em> it found, with a ` +
		`<a href="/docs/%[1]d?from=manual">link</a> and some <code>code</code>. It goes on for a while, as prose does, so that ` +
		`the paragraph has a usual length.</p><p>A second paragraph follows it, which has no markup at all, and which only tells ` +
		`the reader, in plain words, what the list and the table below are for.</p><ul><li>one item</li><li>two items</li></ul>` +
		"<table><tr><th>plan</th><th>price</th></tr><tr><td>small</td><td>10</td></tr></table><pre>x := %[1]d\ny := x + 1</pre>\n"
	var page strings.Builder
	page.WriteString(`<!DOCTYPE html><html><head><title>The manual</title></head><body><nav>` + strings.Repeat(`<a href="/">Home</a> `, 20) + "</nav><article>")
	for i := 0; page.Len() < size; i++ {
		fmt.Fprintf(&page, section, i)
	}
	return page.String() + "</article><footer>Terms</footer></body></html>"
}

// startPeer returns a function that has Node fetch and convert a page.
func startPeer(b *testing.B, dom string) func(url string) {
	cmd := exec.CommandContext(b.Context(), "node", "--max-old-space-size=8192", "peer.js", dom)
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Wait() })
	return func(url string) {
		fmt.Fprintln(in, url)
		if length, err := bufio.NewReader(out).ReadString('\n'); err != nil || len(length) < len("1000\n") {
			b.Fatalf("the peer said %q, %v", length, err)
		}
	}
}

func medianMilliseconds(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// A whole call over standard input and output, by turns with Node. Both are warm.
func BenchmarkFetch(b *testing.B) {
	needNode(b)
	for _, dom := range []string{"linkedom", "jsdom"} {
		for _, size := range []int{1e4, 1e6, 1e7} {
			b.Run(fmt.Sprintf("%s/%dKB", dom, size/1e3), func(b *testing.B) {
				session := startLoopbackFetch(b)
				runs := []func(url string){startPeer(b, dom), func(url string) {
					if got := fetch(b.Context(), session, fetchArgs{URL: url}); !strings.Contains(got, "main content") {
						b.Fatal(got)
					}
				}}
				warmUp, site := servePage(b, "text/html", manual(1e4)), servePage(b, "text/html", manual(size))
				for range 50 {
					runs[0](warmUp)
					runs[1](warmUp)
				}
				var times [2][]time.Duration
				for b.Loop() {
					for i, run := range runs {
						start := time.Now()
						run(site)
						times[i] = append(times[i], time.Since(start))
					}
				}
				node, ours := medianMilliseconds(times[0]), medianMilliseconds(times[1])
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(node, "node-ms")
				b.ReportMetric(ours, "guardfetch-ms")
				b.ReportMetric(node/ours, "times-faster")
			})
		}
	}
}

// From exec to the list of tools, with a policy of its own.
func BenchmarkFetchStart(b *testing.B) {
	if !rig.InNamespace(b) {
		return
	}
	rig.Overlay(b, "/etc/resolv.conf", "nameserver 127.0.0.53\n")
	var times []time.Duration
	for range 50 {
		start := time.Now()
		session, _ := startFetch(b, "-allow", "@github", "-allow", "example.com")
		if _, err := session.ListTools(b.Context(), nil); err != nil {
			b.Fatal(err)
		}
		times = append(times, time.Since(start))
		session.Close()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMilliseconds(times), "ms")
}

// The peak of resident memory, workers included, for 32 pages of 10 MB at once that are not UTF-8.
func BenchmarkFetchMemory(b *testing.B) {
	guard := rig.StartGuard(b, rig.NewUpstream(b, ""), loopbackPolicy)
	for _, page := range []struct{ name, contentType, body string }{
		{"text", "text/plain", strings.Repeat("\x80", 1e7)}, // Each byte becomes three.
		{"html", "text/html", manual(1e7) + "caf\xe9"},
	} {
		b.Run(page.name, func(b *testing.B) {
			site := servePage(b, page.contentType, page.body)
			cmd := exec.Command(rig.Binary(b, "guardfetch"), "-server", guard.Addr, "-timeout", "10m")
			session := connect(b, &mcp.CommandTransport{Command: cmd})
			var calls sync.WaitGroup
			for i := range 32 {
				calls.Go(func() {
					if got := fetch(b.Context(), session, fetchArgs{URL: fmt.Sprint(site, "/", i)}); !strings.HasPrefix(got, "Status: 200") {
						b.Error(got)
					}
				})
			}
			done := make(chan struct{})
			go func() {
				calls.Wait()
				close(done)
			}()
			for peak := 0; ; {
				select {
				case <-time.After(10 * time.Millisecond):
					peak = max(peak, residentBytes(strconv.Itoa(cmd.Process.Pid)))
				case <-done:
					b.ReportMetric(float64(peak)/1e6, "peak-MB")
					return
				}
			}
		})
	}
}

// residentBytes adds up a process and its children.
func residentBytes(pid string) int {
	var size, pages int
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	_, _ = fmt.Sscan(string(statm), &size, &pages)
	total := pages * os.Getpagesize()
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			total += residentBytes(child)
		}
	}
	return total
}
