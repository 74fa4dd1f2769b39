package audit_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/dnsguard/dnsguard/internal/auditlog/page"
	"github.com/dnsguard/dnsguard/test/rig"
)

const hostile = `</td></script><img src=//x.example/ onerror=document.title=1><script>document.title=1</script>`

func logLine(host, agent, fields string) string {
	names, _ := json.Marshal(map[string]string{"host": host, "agent_id": agent, "profile": agent, "matched_rule": agent})
	return `{"time":"2027-01-02T09:00:00.000Z",` + fields + "," + string(names[1:]) + "\n"
}

// browser is a tab of Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu       sync.Mutex
	requests []string
}

func newBrowser(t *testing.T) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.WSURLReadTimeout(2*time.Minute))
	ctx, stopTimer := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, stopBrowser := chromedp.NewExecAllocator(ctx, options...)
	b := &browser{t: t}
	ctx, closeTab := chromedp.NewContext(ctx, chromedp.WithListener(b.noteRequest))
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		stopTimer()
	})
	b.ctx = ctx
	return b
}

func (b *browser) noteRequest(event any) {
	if e, ok := event.(*network.EventRequestWillBeSent); ok {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.requests = append(b.requests, e.Request.URL)
	}
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b *browser) eval(expression string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	must(b.t, err)
	return result
}

func (b *browser) expect(expression, want string) {
	b.t.Helper()
	if got := b.eval(expression); got != want {
		b.t.Errorf("%s is %q, want %q", expression, got, want)
	}
}

func column(section string, n int) string {
	return fmt.Sprintf(`[...document.querySelectorAll("#%s td:nth-child(%d)")].map(cell => cell.innerText).join(" ")`, section, n)
}

func TestThePageInChromium(t *testing.T) {
	rig.Need(t, "chromium")
	if !rig.InNamespace(t) {
		return
	}
	log := logLine("big.example", "ann", `"event":"traffic","port":443,"sent":900,"received":20000000`) +
		logLine("mid.example", "ann", `"event":"traffic","port":443,"sent":10000,"received":90`) +
		logLine("mid.example", "bob", `"verdict":"deny","reason":"port_not_allowed","protocol":"tcp","port":22`) +
		logLine(hostile, hostile, `"event":"traffic","port":443,"sent":2000000`) +
		logLine(hostile, hostile, `"verdict":"deny","reason":"<b>x</b>","qtype":"A","resolved_ips":["169.254.169.254"]`)
	for i := range 30 {
		log += logLine(fmt.Sprintf("h%d.test", i), "cy", `"verdict":"allow","qtype":"A"`)
	}
	url := "file://" + rig.WriteFile(t, t.TempDir(), "report.html", runAudit(t, 0, log, "report", "-html"))
	b := newBrowser(t)
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))

	const rows = `document.querySelectorAll("#hosts tbody tr").length`
	b.expect(rows, "20")
	b.do(chromedp.Click("#hosts .more"))
	b.expect(rows, "33")

	for _, section := range []string{"alerts", "hosts", "denials", "agents"} {
		contains(t, b.eval(`document.getElementById("`+section+`").textContent`), hostile)
	}
	b.expect(`[document.title, document.scripts.length, document.images.length]`, "dnsguard audit report,1,0")

	const sent = "#hosts th:nth-child(8)"
	b.do(chromedp.SendKeys("#filter", "ANN"))
	b.expect(column("hosts", 1), "big.example mid.example")
	b.do(chromedp.Click(sent))
	b.expect(column("hosts", 1), "mid.example big.example") // As text, "900 B" would come before "10 kB".
	b.do(chromedp.Click(sent))
	b.expect(column("hosts", 1), "big.example mid.example")
	b.eval(`document.getElementById("filter").value = ""`)
	b.do(chromedp.SendKeys("#filter", "bob mid"))
	b.expect(column("hosts", 1), "mid.example")
	contains(t, b.eval(column("denials", 6)), "allow mid.example:22")
	b.expect(`document.querySelector("#hosts small").textContent`, "1 of 33")

	b.do(chromedp.EmulateViewport(360, 700), chromedp.Navigate(url))
	b.expect(`[...document.querySelectorAll("html, .scroll")].some(box => box.scrollWidth > box.clientWidth)`, "false")
	for scheme, want := range map[string]string{"light": "rgb(246, 247, 249)", "dark": "rgb(16, 20, 27)"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		must(t, err)
		b.expect(`getComputedStyle(document.body).backgroundColor`, want)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if got := slices.Compact(b.requests); !slices.Equal(got, []string{url}) {
		t.Errorf("the page made requests: %q", got)
	}
}

func TestThePageSaysWhatItLeftOut(t *testing.T) {
	var log strings.Builder
	long := strings.Repeat("'", 300) // An apostrophe takes five bytes in a page.
	for i := range 1100 {
		for agent := range 8 {
			log.WriteString(logLine(fmt.Sprint(i, long), fmt.Sprint(agent, long), `"verdict":"deny","reason":"domain_not_allowed"`))
		}
	}
	html := runAudit(t, 0, log.String(), "report", "-html")
	_, hosts, _ := strings.Cut(html, `id="hosts"`)
	hosts, _, _ = strings.Cut(hosts, "</section>")
	shown := strings.Count(hosts, `<td class="name">`)
	if len(html) > page.MaxBytes || shown < 100 || !strings.Contains(hosts, fmt.Sprintf("at least %d more", 1100-shown)) {
		t.Errorf("%d bytes show %d hosts, and end in %s", len(html), shown, hosts[len(hosts)-300:])
	}
}
