//go:build linux

package sites

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Web serves every site, over HTTP/1.1, TLS and HTTP/2:
//
//	/            "site HOST over PROTOCOL"
//	/bytes?n=N   N bytes
//	/duplex      the request's body, as it comes
//	/ws          a WebSocket that echoes
type Web struct {
	Mux    *http.ServeMux
	CAFile string      // a certificate that is valid for all the hosts and is its own authority; anyone may read it
	TLS    *tls.Config // for servers, and for clients that trust CAFile

	mu   sync.Mutex
	seen map[string]bool
}

func newWeb(tb testing.TB) *Web {
	w := &Web{Mux: http.NewServeMux(), seen: map[string]bool{}}
	w.makeCertificate(tb)
	w.Mux.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(rw, "site %s over %s\n", r.Host, r.Proto)
	})
	w.Mux.HandleFunc("/bytes", func(rw http.ResponseWriter, r *http.Request) {
		n, _ := strconv.ParseInt(r.FormValue("n"), 10, 64)
		rw.Header().Set("Content-Length", strconv.FormatInt(n, 10))
		_, _ = io.CopyN(rw, rand.Reader, n)
	})
	w.Mux.HandleFunc("/duplex", func(rw http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(rw)
		_ = control.EnableFullDuplex()
		buf := make([]byte, 32<<10)
		for err := control.Flush(); err == nil; _ = control.Flush() {
			var n int
			n, err = r.Body.Read(buf)
			_, _ = rw.Write(buf[:n])
		}
	})
	w.Mux.Handle("/ws", websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }))
	return w
}

// Reached reports whether a TLS hello or a request has named host.
func (w *Web) Reached(host string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen[host]
}

func (w *Web) note(host string) {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen[host] = true
}

func (w *Web) serve(tb testing.TB, plain, secure net.Listener) {
	server := &http.Server{
		Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			w.note(r.Host)
			w.Mux.ServeHTTP(rw, r)
		}),
		TLSConfig: w.TLS.Clone(),
		Protocols: new(http.Protocols),
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	server.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
	server.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		w.note(hello.ServerName)
		return nil, nil
	}
	go func() { _ = server.Serve(plain) }()
	go func() { _ = server.ServeTLS(secure, "", "") }()
	tb.Cleanup(func() { _ = server.Close() })
}

func (w *Web) makeCertificate(tb testing.TB) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		tb.Fatal(err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "test sites"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		DNSNames:    []string{OK, "*." + OK, Other, "*." + Other, Private, "localhost"},
		IPAddresses: []net.IP{net.ParseIP(Shared4), net.IPv4(127, 0, 0, 1)},
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		tb.Fatal(err)
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	w.CAFile = rig.WriteFile(tb, OpenDir(tb), "ca.pem", string(text))
	w.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, RootCAs: x509.NewCertPool()}
	w.TLS.RootCAs.AppendCertsFromPEM(text)
}

// Env returns the variables that make curl, Git, Go, Node and Python trust the sites.
func (w *Web) Env() (env []string) {
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"} {
		env = append(env, name+"="+w.CAFile)
	}
	return env
}

// OpenDir returns a temporary directory that every user may read and write, which one of the test's own is not.
func OpenDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "dnsguard-sites")
	if err == nil {
		err = os.Chmod(dir, 0o777)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
