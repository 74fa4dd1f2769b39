package client_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/test/rig"
)

func pack(data []byte, format string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "zlib":
		w = zlib.NewWriter(&out)
	case "flate":
		w, _ = flate.NewWriter(&out, flate.BestSpeed)
	case "br":
		w = brotli.NewWriter(&out)
	case "zstd":
		w, _ = zstd.NewWriter(&out)
	}
	_, _ = w.Write(data)
	w.Close()
	return out.Bytes()
}

func TestContentEncodings(t *testing.T) {
	session := startLoopbackFetch(t)
	text, vast := []byte("hello, hello"), make([]byte, 11<<20)
	cut := func(data []byte) []byte { return data[:len(data)-2] }
	const hello, broken, tooLarge = ":\nhello, hello", "failed: the connection broke", "failed: the page is larger"
	for _, row := range []struct {
		encoding string
		body     []byte
		want     string
	}{
		{"identity", text, hello},
		{"GZIP", pack(text, "gzip"), hello},
		{"deflate", pack(text, "zlib"), hello},
		{"deflate", pack(text, "flate"), hello},
		{"br", pack(text, "br"), hello},
		{"zstd", pack(text, "zstd"), hello},
		{"gzip, br", pack(pack(text, "gzip"), "br"), hello},
		{"gzip", nil, "Status: 200 OK"},
		{"compress", text, `failed: the content encoding "compress" is not known`},
		{"gzip,gzip,gzip,gzip", text, "failed: the page has more than 3 content encodings"},
		{"gzip", cut(pack(text, "gzip")), broken},
		{"deflate", cut(pack(text, "zlib")), broken},
		{"br", cut(pack(text, "br")), broken},
		{"zstd", cut(pack(text, "zstd")), broken},
		{"br", pack(vast, "br"), tooLarge},
		{"zstd", pack(vast, "zstd"), tooLarge},
	} {
		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			w.Header().Set("Content-Encoding", row.encoding)
			_, _ = w.Write(row.body)
		}))
		if got := fetch(t.Context(), session, fetchArgs{URL: site.URL}); !strings.Contains(got, row.want) {
			t.Errorf("%s: got %q, want %q", row.encoding, got, row.want)
		}
		site.Close()
	}
}

func TestTheArticleOrTheFullPage(t *testing.T) {
	session := startLoopbackFetch(t)
	prose := strings.TrimSpace(strings.Repeat("The guard reads a page, and says what it found. ", 20))
	site := servePage(t, "text/html", "<title>News</title><nav>Home</nav><article><h1>News</h1><p>"+prose+"</article><footer>Terms</footer>")
	head := "Contents of " + site + "/:\nTitle: News\n\n"
	wantFetch(t, session, fetchArgs{URL: site},
		"Status: 200 OK\nNote: This is the page's main content. For the whole page, call again with full set to true.\n"+head+"# News\n\n"+prose)
	wantFetch(t, session, fetchArgs{URL: site, Full: true}, "Status: 200 OK\n"+head+"Home\n\n# News\n\n"+prose+"\n\nTerms")
	wantAll(t, fetch(t.Context(), session, fetchArgs{URL: site, Full: true, MaxLength: 9}), "9 to get more content. Keep full set to true.</error>")
}

func TestReadingOn(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	var version atomic.Int32
	w.site.HandleFunc("/news", func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(rw, "<html><p>v%dv%[1]d", version.Add(1))
	})
	w.site.HandleFunc("/large", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, strings.Repeat("a", 10<<20)) })
	addr := rig.FreeAddr(t)
	serveFetch(t, addr, "-server", w.guard.Addr)
	open := func(revision string) *mcp.ClientSession {
		transport := &mcp.StreamableClientTransport{Endpoint: "http://" + addr + "/mcp"}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { session.Close() })
		return session
	}
	one, other := open("2026-07-28"), open("2025-06-18")
	const final = "http://other.test/news"
	url := "http://example.com" + redirectTo(final)
	part := func(session *mcp.ClientSession, url string, start int) string {
		return fetch(t.Context(), session, fetchArgs{URL: url, StartIndex: start, MaxLength: 2})
	}
	const head = "Status: 200 OK\nContents of " + final + ":\n"

	wantAll(t, part(one, url, 0), head+"v1\n")
	wantAll(t, part(other, url, 0), head+"v2\n")
	wantAll(t, part(one, url, 2), head+"v1")
	wantAll(t, part(one, final, 2), head+"v1")
	wantAll(t, part(other, url, 2), head+"v2")
	wantAll(t, part(one, url, 0), head+"v3\n")
	wantAll(t, part(one, url, 2), "Note: The page was fetched more than once, and changed.", ":\nv3")
	wantAll(t, part(other, final, 0), head+"v4\n")
	wantAll(t, part(other, url, 0), head+"v5\n")
	wantAll(t, part(other, final, 2), ":\nv5")

	for i := range 7 {
		part(one, fmt.Sprint("http://example.com/large?", i), 0)
	}
	wantAll(t, part(one, url, 2), "Note: No earlier copy", ":\nv6")

	for host, want := range map[string]string{"example.com": "domain_denied", "other.test": "domain_denied\nThe URL is allowed, but a redirect led to other.test:80."} {
		w.guard.Reload(t, w.guard.Block("guard {\ndeny "+host+"\n}"))
		if got := part(one, url, 2); got != "error: Fetch blocked: "+want {
			t.Errorf("with %s denied: got %s", host, got)
		}
	}
}
