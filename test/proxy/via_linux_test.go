package proxy

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

const (
	// squidRules let CONNECT go only to the ports that are named, as Debian's own do.
	squidRules = "acl tunnels port 443 7000\nhttp_access deny CONNECT !tunnels\n"
	password   = "s3cret/word"
)

// wantOutput runs shell commands, each of which must print its text.
func (l *lab) wantOutput(t *testing.T, wants map[string]string) {
	t.Helper()
	for command, want := range wants {
		if out, _ := l.run(t, "", "env", "SELF="+self(t), "sh", "-c", command); !strings.Contains(out, want) || strings.Contains(out, "s3cret") {
			t.Errorf("%s: want %q, got %s", command, want, out)
		}
	}
}

func wantInLog(t *testing.T, squid *sites.Squid, texts ...string) {
	t.Helper()
	for _, text := range texts {
		rig.Eventually(t, "Squid to log "+text, func() bool { return strings.Contains(squid.Log(), text) })
	}
}

func TestViaSquid(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	rig.Need(t, "curl")
	w := sites.New(t)
	w.SetRecords(t, sites.Records+"direct.ok.example. 60 A "+sites.Shared4+"\nrebinds.ok.example. 60 A "+sites.PrivateAddr)
	squid := w.Squid(t, squidRules+"http_access allow all")
	l := newLab(t, w, verdict.WayProxy, "allow ok.example:80,443,7000,7001 *.ok.example\nallow_private db.corp.example 10.9.0.0/24\nvia $PARENT",
		"env", "PARENT="+squid.Addr, "NO_PROXY=direct.ok.example")
	l.wantOutput(t, map[string]string{
		"curl -sS https://ok.example/":                               "site ok.example",
		"curl -sS http://ok.example/plain http://ok.example":         "HTTP/1.1\nsite ok.example",
		"$SELF raw ok.example:7001":                                  "via proxy answered 403",
		"curl -sS https://direct.ok.example/":                        "site direct.ok.example",
		"curl -sS http://db.corp.example/":                           "site db.corp.example",
		"curl -sS http://other.example/":                             "domain_not_allowed",
		"curl -sS http://rebinds.ok.example/":                        "private_ip_range",
		"curl -sS --connect-to ::ok.example: https://other.example/": "alert access denied",
	})
	_ = openEcho(t, sites.OK).Close()
	wantInLog(t, squid, "CONNECT ok.example:443", "GET http://ok.example/plain", "CONNECT ok.example:7000")
	for _, host := range []string{"direct.ok.example", sites.Private, sites.Other, "rebinds"} {
		if strings.Contains(squid.Log(), host) {
			t.Errorf("Squid heard of %s", host)
		}
	}
}

func TestViaSquidWithCredentials(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	rig.Need(t, "curl", "openssl")
	w := sites.New(t)
	users := rig.WriteFile(t, sites.OpenDir(t), "users", "agent:"+rig.Must(t, "openssl", "passwd", "-apr1", password))
	squid := w.Squid(t, squidRules+"auth_param basic program /usr/lib/squid/basic_ncsa_auth "+users+"\nacl known proxy_auth REQUIRED\nhttp_access allow known")
	l := newLab(t, w, verdict.WayGateway, "allow ok.example\nvia http://agent:s3cret%2Fwrong@"+squid.Addr)
	l.wantOutput(t, map[string]string{"curl -sS https://ok.example/": "alert internal error"})
	l.guard.Await(t, "via proxy answered 407")
	l.guard.Reload(t, l.corefile("allow ok.example\nvia http://agent:s3cret%2Fword@"+squid.Addr))
	l.wantOutput(t, map[string]string{"curl -sS https://ok.example/": "site ok.example", "curl -sS http://ok.example/": "site ok.example"})
	wantInLog(t, squid, "CONNECT ok.example:443 agent", "GET http://ok.example/ agent")
	l.guard.Stop(t)
	if strings.Contains(l.guard.Output()+l.auditText(), "s3cret") {
		t.Error("a log shows the password")
	}
}

func TestViaWithNoOutsideDNS(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	rig.Need(t, "curl")
	w := sites.New(t)
	squid := w.Squid(t, squidRules+"http_access allow all")
	w.Upstream = rig.NewUpstream(t, "") // Only Squid still asks the one that knows the sites.
	l := newLab(t, w, verdict.WayProxy, "allow ok.example **.example\nvia https://localhost:"+wrapInTLS(t, w, squid.Addr), "env", "SSL_CERT_FILE="+w.CAFile)
	l.wantOutput(t, map[string]string{
		"curl -sS https://ok.example/":                                            "site ok.example",
		"curl -sS -o big -w '%{size_download}' http://ok.example/bytes?n=3000000": "3000000",
		"curl -sS http://other.example/":                                          "no_such_host\nThe guard cannot resolve this name, and only an allow rule for exactly",
		"curl -sS --connect-to ::ok.example: https://other.example/":              "alert internal error",
	})
	if w.Reached(sites.Other) {
		t.Error("a wildcard let an unscreened name through")
	}
}

// wrapInTLS returns a port of loopback that leads to addr by TLS. Debian's Squid is built without that.
func wrapInTLS(t *testing.T, w *sites.World, addr string) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", w.TLS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", addr); err == nil {
				go pass(near, far)
				go pass(far, near)
			}
		}
	}()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}
