package client_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func get(web *http.Client, url string, header http.Header) (string, error) {
	req, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	maps.Copy(req.Header, header)
	resp, err := web.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func redirectTo(location string) string { return "/redirect?to=" + url.QueryEscape(location) }

func TestRedirects(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, allowlist)
	web := w.client(t).HTTPClient()
	for location, want := range urlRows {
		if _, err := get(web, "http://example.com"+redirectTo(location), nil); reasonOf(err) != want {
			t.Errorf("to %s: got %v, want %q", location, err, want)
		}
	}
	for _, location := range []string{"//127.0.0.1/", "http:127.0.0.1", "http:/127.0.0.1", `http:\\127.0.0.1`, "http://127.0.0.1\t/"} {
		if _, err := get(web, "http://example.com"+redirectTo(location), nil); !errors.As(err, new(*client.Denial)) {
			t.Errorf("to %s: got %v", location, err)
		}
	}

	for _, row := range []struct {
		limit, hops int
		want        client.Reason
	}{{0, 3, ""}, {0, 4, client.TooManyRedirects}, {4, 4, ""}, {-1, 1, client.TooManyRedirects}} {
		path := "/"
		for range row.hops {
			path = redirectTo(path)
		}
		web := newClient(t, client.Options{Server: w.guard.Addr, MaxRedirects: row.limit}).HTTPClient()
		if _, err := get(web, "http://example.com"+path, nil); reasonOf(err) != row.want {
			t.Errorf("%+v: got %v", row, err)
		}
	}
}

func TestCredentialsStayWithTheirOrigin(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	w.site.HandleFunc("/headers", func(rw http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		r.Header.Del("User-Agent")
		fmt.Fprint(rw, slices.Sorted(maps.Keys(r.Header)))
	})
	web := w.client(t).HTTPClient()
	header := http.Header{"Accept": {"*/*"}, "Authorization": {"a"}, "Cookie": {"b=c"}, "X-Api-Key": {"d"}}
	const all, none = "[Accept Authorization Cookie Referer X-Api-Key]", "[Accept]"
	for url, want := range map[string]string{
		"https://example.com" + redirectTo("/headers"):                                                  all,
		"http://example.com" + redirectTo("https://example.com/headers"):                                all,
		"https://example.com" + redirectTo("http://example.com/headers"):                                none,
		"https://u:p@example.com" + redirectTo("https://api.example.com/headers"):                       none,
		"http://example.com" + redirectTo("http://other.test"+redirectTo("/headers")):                   none,
		"http://example.com" + redirectTo("http://other.test"+redirectTo("http://example.com/headers")): none,
	} {
		if got, err := get(web, url, header); got != want {
			t.Errorf("%s: got %s, %v; want %s", url, got, err, want)
		}
	}
}

func TestTLSAndPooling(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	web := &http.Client{Transport: w.client(t).Transport()}
	for range 5 {
		if got, err := get(web, "https://api.example.com/", nil); got != "HTTP/2.0 api.example.com sni=api.example.com" {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	if n := w.conns.Load(); n != 1 {
		t.Errorf("five requests took %d connections", n)
	}
	if _, err := get(web, "https://other.test/", nil); !errors.As(err, new(x509.HostnameError)) {
		t.Errorf("with a certificate for another name: %v", err)
	}

	pooled := []string{"https://api.example.com/", "http://api.example.com/"}
	for _, url := range pooled {
		if _, err := get(web, url, nil); err != nil {
			t.Fatal(err)
		}
	}
	if !w.guard.Reload(t, w.guard.Block("guard {\ndeny api.example.com\n}")) {
		t.Fatal("the reload failed")
	}
	time.Sleep(time.Second) // the promise under test
	for _, url := range pooled {
		if _, err := get(web, url, nil); reasonOf(err) != client.DomainDenied {
			t.Errorf("%s on a pooled connection: %v", url, err)
		}
	}
}

func TestANameThatFlipsToLoopback(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard {\nmin_ttl 1s\n}")
	// A second lookup, by the system's means, would find loopback.
	rig.Overlay(t, "/etc/hosts", "127.0.0.1 example.com\n")
	guard := w.client(t)
	web := guard.HTTPClient()
	if got, err := get(web, "http://example.com/", nil); got != "HTTP/1.1 example.com" {
		t.Fatalf("got %q, %v", got, err)
	}
	w.upstream.SetRecords(t, "example.com. 0 A 127.0.0.1")
	rig.Eventually(t, "the denial", func() bool {
		web.CloseIdleConnections()
		_, err := get(web, "http://example.com/", nil)
		return reasonOf(err) == client.PrivateIPRange
	})
	if _, err := guard.DialContext(t.Context(), "tcp", "example.com:80"); reasonOf(err) != client.PrivateIPRange {
		t.Errorf("got %v", err)
	}
}

func TestDialFallsBack(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	// .35 refuses, .36 has no route, and .37 swallows packets.
	rig.Must(t, "ip", "addr", "add", "93.184.216.35", "dev", "lo")
	rig.Must(t, "ip", "route", "add", "93.184.216.37", "dev", "lo")
	zone := "mixed.test. A " + publicV4 + "\nmixed.test. AAAA " + publicV6 + "\nv4.test. A " + publicV4 + "\nv6.test. AAAA " + publicV6
	for last := 35; last <= 37; last++ {
		dead := " A 93.184.216." + strconv.Itoa(last)
		zone = "v4.test." + dead + "\nv6.test." + dead + "\n" + zone
	}
	w.upstream.SetRecords(t, "$TTL 60\n"+zone+"\ndead.test. A 93.184.216.35\ndead.test. A 93.184.216.36")
	guard := w.client(t)
	for _, row := range []struct{ network, address, want string }{
		{"tcp", "v4.test:80", publicV4 + ":80"},
		{"tcp", "v6.test:80", "[" + publicV6 + "]:80"},
		{"tcp4", "mixed.test:80", publicV4 + ":80"},
		{"tcp6", "mixed.test:80", "[" + publicV6 + "]:80"},
		{"tcp6", "v4.test:80", ""},
		{"tcp", "dead.test:80", ""},
		{"tcp", "mixed.test", ""},
		{"udp", "mixed.test:80", ""},
	} {
		got := ""
		conn, err := guard.DialContext(t.Context(), row.network, row.address)
		if err == nil {
			got = conn.RemoteAddr().String()
			conn.Close()
		}
		if got != row.want {
			t.Errorf("%+v: got %q, %v", row, got, err)
		}
	}
}

func TestEverythingIsDeniedWithTheGuardDown(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	guard := w.client(t)
	web := guard.HTTPClient()
	if _, err := get(web, "https://example.com/", nil); err != nil {
		t.Fatal(err)
	}
	w.guard.Kill()
	time.Sleep(time.Second) // after which a pooled connection needs a new verdict
	_, errGet := get(web, "https://example.com/", nil)
	_, errDial := guard.DialContext(t.Context(), "tcp", "example.com:80")
	_, errScreen := guard.NewScreen().JSON(t.Context(), []byte(`"http://example.com"`))
	for _, err := range []error{errGet, errDial, errScreen} {
		if reasonOf(err) != client.GuardUnreachable {
			t.Errorf("got %v", err)
		}
	}
	session, _ := startFetch(t, "-server", w.guard.Addr)
	wantFetch(t, session, fetchArgs{URL: "http://example.com/"}, "error: Fetch blocked: guard_unreachable\nNo dnsguard answered at "+w.guard.Addr+
		". Start guardfetch with -allow RULE to work without one, or start dnsguard and pass its address, which is -server 127.0.0.1:1053 by default.")
}
