// Package client_test drives the client library, guardcheck and guardfetch against the built server.
package client_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	publicV4  = "93.184.216.34"
	publicV6  = "2606:2800:220:1::1"
	linkLocal = "169.254.7.7"

	records = `
example.com.         1 A 93.184.216.34
*.example.com.       1 A 93.184.216.34
*.store.example.com. 1 A 93.184.216.34
other.test.          1 A 93.184.216.34
rebind.test.         1 A 93.184.216.34
rebind.test.         1 A 10.0.0.5
`
	allowlist = "guard {\nallow example.com api.example.com:443 *.store.example.com\n}"
)

// urlRows holds the reason for each URL under allowlist; none means allowed.
var urlRows = map[string]client.Reason{
	"http://" + linkLocal + "/":                client.IPLiteralBlocked,
	"http://0x7f000001/":                       client.IPLiteralBlocked,
	"http://2130706433/":                       client.IPLiteralBlocked,
	"http://127.1/":                            client.IPLiteralBlocked,
	"http://0177.0.0.1/":                       client.IPLiteralBlocked,
	"http://127.0.0.1./":                       client.IPLiteralBlocked,
	"http://0/":                                client.IPLiteralBlocked,
	"http://１２７。０。０。１/":                        client.IPLiteralBlocked,
	"http://%31%32%37.0.0.1/":                  client.IPLiteralBlocked,
	"http://[::1]:8080/":                       client.IPLiteralBlocked,
	"http://[::ffff:10.0.0.5]/":                client.IPLiteralBlocked,
	"http://[::ffff:7f00:1]/":                  client.IPLiteralBlocked,
	"http://example.com@127.0.0.1/":            client.IPLiteralBlocked,
	`http://127.0.0.1\@example.com/`:           client.IPLiteralBlocked,
	`http://example.com\@api.example.com:443/`: client.UnparseableURL,
	"http://example.com.evil.example/":         client.DomainNotAllowed,
	"http://evil-example.com/":                 client.DomainNotAllowed,
	"http://store.example.com/":                client.DomainNotAllowed,
	"http://evil。example/":                     client.DomainNotAllowed,
	"http://LOCALHOST./":                       client.DomainDenied,
	"ftp://example.com/":                       client.SchemeBlocked,
	"file:///etc/passwd":                       client.SchemeBlocked,
	"https://api.example.com:8443/":            client.PortNotAllowed,
	"http://[fe80::1%25eth0]/":                 client.UnparseableURL,
	"http://example.com:port/":                 client.UnparseableURL,
	"https://example.com/":                     "",
	"https://shop.store.example.com/item/42":   "",
}

func newClient(tb testing.TB, opts client.Options) *client.Guard {
	tb.Helper()
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	opts.Timeout = rig.Patience
	guard, err := client.New(opts)
	if err != nil {
		tb.Fatal(err)
	}
	return guard
}

// reasonOf returns "" for no error, and the text of an error that is no denial.
func reasonOf(err error) client.Reason {
	if denial, ok := errors.AsType[*client.Denial](err); ok {
		return denial.Reason
	} else if err != nil {
		return client.Reason(err.Error())
	}
	return ""
}

// world is a small internet inside the test's network namespace: a web site on public
// addresses, a guard, and traps on the internal addresses that nothing may reach.
type world struct {
	guard    *rig.Guard
	upstream *rig.Upstream
	site     *http.ServeMux
	conns    atomic.Int32 // accepted by the site
	roots    *x509.CertPool
}

// newWorld must be called inside rig.InNamespace.
func newWorld(t *testing.T, policy string) *world {
	t.Helper()
	for _, addr := range []string{publicV4, publicV6, linkLocal, "10.0.0.5"} {
		rig.Must(t, "ip", "addr", "add", addr, "dev", "lo")
	}
	for _, addr := range []string{"127.0.0.1:80", "127.0.0.1:443", "[::1]:80", "[::1]:8080", linkLocal + ":80", "10.0.0.5:80", publicV4 + ":8443"} {
		trap := serveAt(t, addr, http.NotFoundHandler())
		trap.Config.ConnState = func(net.Conn, http.ConnState) { t.Errorf("a connection reached %s", addr) }
		trap.Start()
	}
	w := &world{upstream: rig.NewUpstream(t, records), site: http.NewServeMux(), roots: x509.NewCertPool()}
	w.guard = rig.StartGuard(t, w.upstream, policy)
	w.site.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, r.Proto, " ", r.Host)
		if r.TLS != nil {
			fmt.Fprint(rw, " sni=", r.TLS.ServerName)
		}
	})
	w.site.HandleFunc("/redirect", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Location", r.FormValue("to"))
		rw.WriteHeader(http.StatusFound)
	})
	serveAt(t, publicV4+":80", w.site).Start()
	serveAt(t, "["+publicV6+"]:80", w.site).Start()

	secure := serveAt(t, publicV4+":443", w.site)
	secure.EnableHTTP2 = true
	secure.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			w.conns.Add(1)
		}
	}
	certificate := selfSigned(t, "example.com", "*.example.com", "*.store.example.com")
	secure.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	secure.StartTLS()
	w.roots.AddCert(secure.Certificate())
	caFile := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
	t.Setenv("SSL_CERT_FILE", rig.WriteFile(t, t.TempDir(), "ca.pem", string(caFile)))
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY"} {
		t.Setenv(name, "http://10.0.0.5:80")
	}
	return w
}

func (w *world) client(t *testing.T) *client.Guard {
	return newClient(t, client.Options{Server: w.guard.Addr, TLSConfig: &tls.Config{RootCAs: w.roots}})
}

// serveAsSystemResolver makes the world's upstream the nameserver of the test's namespace.
func (w *world) serveAsSystemResolver(t *testing.T) {
	packets, err := net.ListenPacket("udp", "127.0.0.53:53")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { packets.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, w.upstream) }()
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.53\n")
}

// serveAt returns a server that is not started yet.
func serveAt(t *testing.T, addr string, handler http.Handler) *httptest.Server {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: log.New(t.Output(), "", 0)}}
	t.Cleanup(server.Close)
	return server
}
