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
	Raw        bool   `json:"raw,omitempty"`
}

func connect(t *testing.T, transport mcp.Transport) *mcp.ClientSession {
	t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

// startFetch runs guardfetch over stdio. The function returns its standard error so far.
func startFetch(t *testing.T, args ...string) (*mcp.ClientSession, func() string) {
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
		t.Errorf("%.200v:\n got %.300q\nwant %.300q", args, got, want)
	}
}

func TestGuardfetchURLs(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, allowlist)
	session, _ := startFetch(t, "-server", w.guard.Addr)
	for url, reason := range urlRows {
		want := "error: Fetch blocked: " + string(reason)
		if reason == "" {
			host := strings.Split(url, "/")[2]
			want = fmt.Sprintf("Status: 200 OK\nContents of %s:\nHTTP/2.0 %s sni=%[2]s", url, host)
		}
		wantFetch(t, session, fetchArgs{URL: url}, want)
		wantFetch(t, session, fetchArgs{URL: "http://example.com" + redirectTo(url)}, want)
	}
	wantFetch(t, session, fetchArgs{URL: "HTTP://u:p@ｅxample.com/a/../100% b?q=ü 5%#top"},
		"Status: 200 OK\nContents of http://example.com/100%25%20b?q=%C3%BC%205%:\nHTTP/1.1 example.com")

	w.guard.Reload(t, w.guard.Block("guard {\nports *\n}"))
	wantFetch(t, session, fetchArgs{URL: "http://example.com:81/"}, "error: Fetch failed: the connection was refused")
	wantFetch(t, session, fetchArgs{URL: "https://example.com:80/"}, "error: Fetch failed: the connection broke, or the reply was not valid")
	wantFetch(t, session, fetchArgs{URL: "https://other.test/"}, "error: Fetch failed: the server's certificate is not valid for this host, or not trusted")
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
	session, _ := startFetch(t, "-server", rig.StartGuard(t, rig.NewUpstream(t, ""), loopbackPolicy).Addr)
	padding := strings.Repeat(" ", 2000)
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
		{"text/html", padding + "<p>café", fetchArgs{}, "café"},
		{"application/json", padding + `"café"`, fetchArgs{}, padding + `"café"`},
		{"text/plain", "\xff\xfeh\x00\xe9\x00", fetchArgs{}, "hé"},
		{"text/plain", "aé日b😀c", fetchArgs{StartIndex: 2, MaxLength: 3}, "日b😀" + fmt.Sprintf(more, 5)},
		{"text/plain", "aé日", fetchArgs{MaxLength: 3}, "aé日"},
		{"text/plain", "aé日", fetchArgs{StartIndex: 3}, "<error>No more content available.</error>"},
		{"text/plain", strings.Repeat("a", 5001), fetchArgs{}, strings.Repeat("a", 5000) + fmt.Sprintf(more, 5000)},
	} {
		site := servePage(t, row.contentType, row.body)
		row.args.URL = site + "/dir/a"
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
	for url, want := range map[string]string{
		image.URL:   "Fetch failed: the content is not text but image/png (status 404)",
		missing.URL: "Status: 404 Not Found\nContents of " + missing.URL + "/:\n404 page not found\n",
		servePage(t, "image/png", "\x89PNG\r\n\x1a\n"):                              "Fetch failed: the content is not text but image/png",
		servePage(t, "text/html", strings.Repeat("<div>", 10_000)):                  "Fetch failed: the HTML cannot be turned into Markdown; ask for it with raw",
		servePage(t, "text/html", "<table><tr><td colspan=999999 rowspan=999999>a"): "Fetch failed: the HTML cannot be turned into Markdown; ask for it with raw",
		missing.URL + "/" + strings.Repeat("a", 64<<10):                             "Fetch failed: the URL is longer than 65536 bytes",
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
