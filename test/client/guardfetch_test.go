package client_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/test/rig"
)

// loopbackPolicy lets tests reach their own servers without a namespace.
const loopbackPolicy = "guard {\nallow_literal 127.0.0.1/32 *\n}"

type fetchArgs struct {
	URL        string `json:"url"`
	MaxLength  int    `json:"max_length,omitempty"`
	StartIndex int    `json:"start_index,omitempty"`
	Full       bool   `json:"full,omitempty"`
	Raw        bool   `json:"raw,omitempty"`
}

func connect(t testing.TB, transport mcp.Transport) *mcp.ClientSession {
	t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

// startFetch runs guardfetch over stdio. The function returns its standard error so far.
func startFetch(t testing.TB, args ...string) (*mcp.ClientSession, func() string) {
	t.Helper()
	stderr, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	cmd := exec.Command(rig.Binary(t, "guardfetch"), args...)
	cmd.Stderr = stderr
	return connect(t, &mcp.CommandTransport{Command: cmd}), func() string {
		text, _ := os.ReadFile(stderr.Name())
		return string(text)
	}
}

// startLoopbackFetch runs guardfetch under a guard that allows the test's own servers.
func startLoopbackFetch(t testing.TB) *mcp.ClientSession {
	session, _ := startFetch(t, "-server", rig.StartGuard(t, rig.NewUpstream(t, ""), loopbackPolicy).Addr)
	return session
}

// call returns the text of a tool's result, after "error: " if it is marked as one.
func call(ctx context.Context, session *mcp.ClientSession, params *mcp.CallToolParams) string {
	result, err := session.CallTool(ctx, params)
	if err != nil {
		return "failed: " + err.Error()
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError {
		return "error: " + text
	}
	return text
}

func fetch(ctx context.Context, session *mcp.ClientSession, args fetchArgs) string {
	return call(ctx, session, &mcp.CallToolParams{Name: "fetch", Arguments: args})
}

func wantFetch(t *testing.T, session *mcp.ClientSession, args fetchArgs, want string) {
	t.Helper()
	if got := fetch(t.Context(), session, args); got != want {
		t.Errorf("%.200s:\n got %.300q\nwant %.300q", fmt.Sprint(args), got, want)
	}
}

// inBothModes runs a test under a guard that has allowlist, and again with the same rules as flags.
func inBothModes(t *testing.T, w *world, test func(*testing.T, *mcp.ClientSession), flags ...string) {
	w.serveAsSystemResolver(t)
	for mode, args := range map[string][]string{
		"server": {"-server", w.guard.Addr},
		"alone":  {"-allow", "example.com", "-allow", "api.example.com:443", "-allow", "*.store.example.com"},
	} {
		t.Run(mode, func(t *testing.T) {
			session, _ := startFetch(t, append(args, flags...)...)
			test(t, session)
		})
	}
}

func TestGuardfetchURLs(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, allowlist)
	inBothModes(t, w, func(t *testing.T, session *mcp.ClientSession) {
		for url, reason := range urlRows {
			redirect := fetchArgs{URL: "http://example.com" + redirectTo(url)}
			if reason != "" {
				blocked := "error: Fetch blocked: " + string(reason)
				wantFetch(t, session, fetchArgs{URL: url}, blocked)
				wantAll(t, fetch(t.Context(), session, redirect), blocked+"\nThe URL is allowed, but a redirect led to ")
				continue
			}
			want := fmt.Sprintf("Status: 200 OK\nContents of %s:\nHTTP/2.0 %s sni=%[2]s", url, strings.Split(url, "/")[2])
			wantFetch(t, session, fetchArgs{URL: url}, want)
			wantFetch(t, session, redirect, want)
		}
		wantFetch(t, session, fetchArgs{URL: "HTTP://u:p@ｅxample.com/a/../100% b?q=ü 5%#top"},
			"Status: 200 OK\nContents of http://example.com/100%25%20b?q=%C3%BC%205%:\nHTTP/1.1 example.com")
	})

	session, _ := startFetch(t, "-server", w.guard.Addr)
	w.guard.Reload(t, w.guard.Block("guard {\nports *\n}"))
	wantFetch(t, session, fetchArgs{URL: "http://example.com:81/"}, "error: Fetch failed: the connection was refused")
	wantFetch(t, session, fetchArgs{URL: "https://example.com:80/"}, "error: Fetch failed: the connection broke, or the reply was not valid")
	wantFetch(t, session, fetchArgs{URL: "https://other.test/"}, "error: Fetch failed: the server's certificate is not valid for this host, or not trusted")
}

func TestGuardfetchRedirects(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, allowlist)
	w.site.HandleFunc("/login", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Add("Set-Cookie", "id=1")
		rw.Header().Add("Set-Cookie", "wide=1; Domain=com")
		http.Redirect(rw, r, r.FormValue("to"), http.StatusFound)
	})
	w.site.HandleFunc("/cookies", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Cookies()) })
	hops := func(n int) string {
		path := "/"
		for range n {
			path = redirectTo(path)
		}
		return path
	}
	const ok, led = "Status: 200 OK\nContents of http://example.com", "\nThe URL is allowed, but a redirect led to "
	inBothModes(t, w, func(t *testing.T, session *mcp.ClientSession) {
		for _, row := range [][2]string{
			{redirectTo("/a?q=b c"), ok + "/a?q=b%20c:"},
			{redirectTo("/50%off#50%"), ok + "/50%25off:"},
			{redirectTo("/caf\xe9?q=é"), ok + "/caf%E9?q=%C3%A9:"},
			{redirectTo("/a?" + strings.Repeat("b", 8000)), ok + "/a?bbb"},
			{redirectTo(`/\evil.test/`), "domain_not_allowed" + led + "evil.test:80."},
			{redirectTo("//10.0.0.5"), "ip_literal_blocked" + led + "a bare address."},
			{redirectTo("//" + strings.Repeat("b", 8000)), "input_too_large" + led},
			{hops(10), ok + "/:"},
			{hops(11), "too_many_redirects\nThe limit is 10"},
			{"/login?to=/cookies", ":\n[id=1]"},
			{"/login?to=http://a.store.example.com/cookies", ":\n[]"},
			{"/cookies", ":\n[]"},
		} {
			wantAll(t, fetch(t.Context(), session, fetchArgs{URL: "http://example.com" + row[0]}), row[1])
		}
	})
	session, _ := startFetch(t, "-server", w.guard.Addr, "-max-redirects", "0")
	wantAll(t, fetch(t.Context(), session, fetchArgs{URL: "http://example.com" + hops(1)}), "too_many_redirects")
}

// servePage returns the URL of a server that has one page.
func servePage(t testing.TB, contentType, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = []string{contentType}
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestGuardfetchPages(t *testing.T) {
	session := startLoopbackFetch(t)
	padding := strings.Repeat(" ", 2000)
	const shiftJIS = `<?xml version="1.0" encoding="Shift_JIS"?>`
	const more = "\n\n<error>Content truncated. Call the fetch tool with a start_index of %d to get more content.</error>"
	for _, row := range []struct {
		contentType, body string
		args              fetchArgs
		want              string
	}{
		{"text/html", `<h1>Hi</h1><script>x()</script><p>A <a href="b">link</a>`, fetchArgs{}, "# Hi\n\nA [link](SITE/dir/b)"},
		{"text/html", "<title>A &amp;\n B</title><p>Hi", fetchArgs{}, "Title: A & B\n\nHi"},
		{"text/plain", "", fetchArgs{}, ""},
		{"text/html", `<base href="/top/"><a href="b">link</a>`, fetchArgs{}, "[link](SITE/top/b)"},
		{"text/html", "<table><tr><th>a<th>b<tr><td>1<td>2</table>", fetchArgs{}, "| a | b |\n|---|---|\n| 1 | 2 |"},
		{"text/html", "<h1>Hi</h1>", fetchArgs{Raw: true}, "<h1>Hi</h1>"},
		{"", "<!DOCTYPE html><h1>Hi</h1>", fetchArgs{}, "# Hi"},
		{"text/plain", "<h1>Hi</h1>", fetchArgs{}, "<h1>Hi</h1>"},
		{"Text/HTML; charset=ISO-8859-1", "<p>caf\xe9", fetchArgs{}, "café"},
		{"text/html", "<meta charset=shift_jis><p>\x93\xfa\x96\x7b", fetchArgs{}, "日本"},
		{"text/html", padding + "<META name=a><meta charset=shift_jis><p>\x93\xfa", fetchArgs{}, "日"},
		{"text/html", "<meta charset=iso-8859-1><p>caf\xe9", fetchArgs{}, "café"},
		{"text/html", "<meta charset=iso-8859-1><p>café", fetchArgs{}, "café"},
		{"text/html", padding + "<body><meta charset=shift_jis>café", fetchArgs{}, "café"},
		{"text/html", `<?xml version="1.0" encoding="utf-16"?><p>café`, fetchArgs{}, "café"},
		{"text/xml", `<?xml version="1.0" encoding="UTF-16"?><a>é</a>`, fetchArgs{}, `<?xml version="1.0" encoding="UTF-16"?><a>é</a>`},
		{"text/xml", "<?xml version='1.1' encoding='latin1'?><a>\xe9</a>", fetchArgs{}, "<?xml version='1.1' encoding='latin1'?><a>é</a>"},
		{"text/html", padding + "<p>café", fetchArgs{}, "café"},
		{"application/json", padding + `"café"`, fetchArgs{}, padding + `"café"`},
		{"application/xhtml+xml", `<html><head><script src="a.js"/></head><body><p>Hi</p></body></html>`, fetchArgs{}, "Hi"},
		{"text/html", `<html xmlns="http://www.w3.org/1999/xhtml"><script src="a.js"/><p>Hi`, fetchArgs{}, "Hi"},
		{"text/html", "<table><tr><th><ul><li>a<li>b</ul><th>10<th>20</table>", fetchArgs{}, "| - a<br>- b | 10 | 20 |\n|---|---|---|"},
		{"text/html", `<a href="?p=x.git;a=commit">link</a>`, fetchArgs{}, "[link](SITE/dir/a?p=x.git;a=commit)"},
		{"application/json", `"<meta charset=shift_jis> café"`, fetchArgs{}, `"<meta charset=shift_jis> café"`},
		{"application/ld+json; charset=latin1", `"café"`, fetchArgs{}, `"café"`},
		{"text/plain", "<meta charset=shift_jis> café", fetchArgs{}, "<meta charset=shift_jis> café"},
		{"application/rss+xml", shiftJIS + "<a>\x93\xfa</a>", fetchArgs{}, shiftJIS + "<a>日</a>"},
		{"text/xml; charset=utf-8", shiftJIS + "<a>日</a>", fetchArgs{}, shiftJIS + "<a>日</a>"},
		{"application/xhtml+xml", shiftJIS + "<p>\x93\xfa</p>", fetchArgs{}, "日"},
		{"text/plain", strings.Repeat("é", 8191) + "abc", fetchArgs{StartIndex: 8190, MaxLength: 3}, "éab" + fmt.Sprintf(more, 8193)},
		{"text/plain", "\xff\xfeh\x00\xe9\x00", fetchArgs{}, "hé"},
		{"text/plain", "aé日b😀c", fetchArgs{StartIndex: 2, MaxLength: 3}, "日b😀" + fmt.Sprintf(more, 5)},
		{"text/plain", "aé日", fetchArgs{MaxLength: 3}, "aé日"},
		{"text/plain", "aé日", fetchArgs{StartIndex: 3}, "<error>No more content available.</error>"},
		{"text/plain", strings.Repeat("a", 5001), fetchArgs{}, strings.Repeat("a", 5000) + fmt.Sprintf(more, 5000)},
	} {
		site := servePage(t, row.contentType, row.body)
		row.args.URL = site + "/dir/a"
		if row.args.StartIndex > 0 {
			fetch(t.Context(), session, fetchArgs{URL: row.args.URL})
		}
		wantFetch(t, session, row.args, "Status: 200 OK\nContents of "+row.args.URL+":\n"+strings.ReplaceAll(row.want, "SITE", site))
	}

	missing := httptest.NewServer(http.NotFoundHandler())
	defer missing.Close()
	image := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "image/png")
		w.WriteHeader(http.StatusNotFound)
		_, _ = w.Write([]byte{0, 1})
	}))
	defer image.Close()
	wantAll(t, call(t.Context(), session, tool("fetch", `{"url":"`+missing.URL+`","raw":null,"max_length":null}`)), "404 page not found")
	wantAll(t, call(t.Context(), session, tool("fetch", `{"url":"`+missing.URL+`","raw":"True","max_length":"4","start_index":4.0}`)), ":\npage\n")
	wantAll(t, call(t.Context(), session, tool("fetch", `{"url":"`+missing.URL+`","max_length":"many"}`)), "error: validating")
	for _, row := range [][3]string{
		{"text/html", "<p>caf\xe9", "Note: The page is not UTF-8 and was read as windows-1252"},
		{"text/html; charset=utf-8", "<p>caf\xe9", "Note: Where the page has bytes that are not utf-8"},
		{"text/plain", "日本" + padding + "\xe6", ":\n日本"},
		{"text/html", "<div id=app></div><script>start()</script>", "Note: The page shows no text."},
	} {
		wantAll(t, fetch(t.Context(), session, fetchArgs{URL: servePage(t, row[0], row[1])}), row[2])
	}
	for url, want := range map[string]string{
		image.URL:   "Fetch failed: the content is not text but image/png (status 404)",
		missing.URL: "Status: 404 Not Found\nContents of " + missing.URL + "/:\n404 page not found\n",
		servePage(t, "image/png", "\x89PNG\r\n\x1a\n"):                                                  "Fetch failed: the content is not text but image/png",
		servePage(t, "text/plain;"+strings.Repeat("a", 300<<10), "a"):                                   "Fetch failed: the connection broke, or the reply was not valid",
		servePage(t, "text/html", strings.Repeat("<div>", 10_000)):                                      "Fetch failed: the HTML cannot be turned into Markdown; ask for it with raw",
		servePage(t, "text/html", strings.Repeat("<blockquote>", 400)+strings.Repeat("a<br>", 100_000)): "Fetch failed: the HTML cannot be turned into Markdown; ask for it with raw",
		missing.URL + "/" + strings.Repeat("a", 64<<10):                                                 "Fetch failed: the URL is longer than 65536 bytes",
	} {
		wantFetch(t, session, fetchArgs{URL: url}, "error: "+want)
	}
	for _, args := range []fetchArgs{{MaxLength: -1}, {MaxLength: 1_000_000}, {StartIndex: -1}} {
		wantAll(t, fetch(t.Context(), session, args), "error: validating")
	}
}

func TestGuardfetchStops(t *testing.T) {
	started, ended := make(chan bool, 1), make(chan bool, 1)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/endless" {
			w.Header().Set("Content-Encoding", "gzip")
			for zipped, chunk := gzip.NewWriter(w), make([]byte, 1<<16); r.Context().Err() == nil; {
				_, _ = zipped.Write(chunk)
				zipped.Flush()
			}
			return
		}
		w.(http.Flusher).Flush()
		started <- true
		<-r.Context().Done()
		ended <- true
	}))
	defer site.Close()
	guard := rig.StartGuard(t, rig.NewUpstream(t, ""), loopbackPolicy)

	session, _ := startFetch(t, "-server", guard.Addr, "-timeout", "1h")
	wantFetch(t, session, fetchArgs{URL: site.URL + "/endless"}, "error: Fetch failed: the page is larger than 10485760 bytes")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-started
		cancel()
	}()
	fetch(ctx, session, fetchArgs{URL: site.URL})
	rig.Eventually(t, "the cancelled request to end", func() bool { return len(ended) == 1 })
	<-ended

	session, _ = startFetch(t, "-server", guard.Addr, "-timeout", "1s")
	wantFetch(t, session, fetchArgs{URL: site.URL}, "error: Fetch failed: it took too long")
}

func TestGuardfetchRecordsRejections(t *testing.T) {
	session, stderr := startFetch(t, "-server", rig.StartGuard(t, rig.NewUpstream(t, ""), allowlist).Addr, "-agent-id", "research")
	wantFetch(t, session, fetchArgs{URL: "https://secret@evil.test/secret"}, "error: Fetch blocked: domain_not_allowed")
	want := regexp.MustCompile(`^{"time":"[\d-]+T[\d:]+\.\d{3}Z","verdict":"deny","reason":"domain_not_allowed","scheme":"https",` +
		`"host":"evil.test","port":443,"tool":"fetch","agent_id":"research","count":1}\n$`)
	if !want.MatchString(stderr()) {
		t.Errorf("got %s", stderr())
	}
}
