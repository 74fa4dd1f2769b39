package test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/test/rig"
)

// newCertificate writes cert.pem and key.pem for 127.0.0.1, and returns a client's config that trusts them.
func newCertificate(t *testing.T, dir string) *tls.Config {
	t.Helper()
	rig.Need(t, "openssl")
	rig.Must(t, "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=guard", "-addext", "subjectAltName=IP:127.0.0.1",
		"-keyout", dir+"/key.pem", "-out", dir+"/cert.pem")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, dir+"/cert.pem")))
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}
}

const tlsLine = "tls cert.pem key.pem\ntimeouts {\nread 10m\nidle 10m\n}\n"

func TestTLSConnectionOutlivesReloadsAndNewOnesGetTheNewCertificate(t *testing.T) {
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
	trust := newCertificate(t, g.Dir)
	g.Start(t, "tls://"+g.Block(tlsLine+"guard"))
	first := &dns.Conn{Conn: tls.Client(dialFrom(t, "127.0.0.1", g).Conn, trust)}
	if reply := askOn(t, first); reply == nil || len(reply.Answer) != 1 {
		t.Fatalf("got %v", reply)
	}
	trust = newCertificate(t, g.Dir)
	g.Reload(t, "tls://"+g.Block(tlsLine+"log\nguard {\ndeny any.test\n}"))
	for _, conn := range []*dns.Conn{first, {Conn: tls.Client(dialFrom(t, "127.0.0.1", g).Conn, trust)}} {
		if reply := askOn(t, conn); reply == nil || reasonOf(reply) != "domain_denied" {
			t.Fatalf("got %v", reply)
		}
	}
}

func TestConnectionBoundsHoldForTLSAndAfterMultisocket(t *testing.T) {
	if quota.WithinFileLimit(4096) < 4096 {
		rig.Skip(t, "a limit of 16,385 open files")
	}
	for _, scheme := range []string{"tls://", "dns://"} {
		g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
		trust := newCertificate(t, g.Dir)
		g.Start(t, scheme+g.Block(tlsLine+"multisocket 4\nguard"))
		g.Reload(t, scheme+g.Block(tlsLine+"guard"))
		for range 2048 {
			dialFrom(t, "127.0.0.2", g)
		}
		for range 20 {
			wantHangUp(t, dialFrom(t, "127.0.0.2", g), scheme+" past the client's share")
		}
		conn := dialFrom(t, "127.0.0.3", g)
		if scheme == "tls://" {
			conn.Conn = tls.Client(conn.Conn, trust)
		}
		if askOn(t, conn) == nil {
			t.Errorf("%s: another client was not served", scheme)
		}
	}
}

func TestHTTPSListenerFollowsReloads(t *testing.T) {
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: rig.NewUpstream(t, anyHost).Addr}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: newCertificate(t, g.Dir), DisableKeepAlives: true}}
	query, _ := rig.Query("a.any.test", dns.TypeA).Pack()
	g.Start(t, "https://"+g.Block(tlsLine+"guard"))
	for _, step := range [][2]string{{"", ""}, {"deny any.test", "domain_denied"}, {"unlisted deny", "domain_not_allowed"}} {
		g.Reload(t, "https://"+g.Block(tlsLine+"guard {\n"+step[0]+"\n}"))
		for range 10 {
			response, err := client.Post("https://"+g.Addr+"/dns-query", "application/dns-message", bytes.NewReader(query))
			if err != nil {
				t.Fatal(err)
			}
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if reply := new(dns.Msg); reply.Unpack(body) != nil || reasonOf(reply) != step[1] {
				t.Fatalf("%s: got %q", step[0], body)
			}
		}
	}
}

func TestCachedQueryOvertakesSlowOnesOnOneConnection(t *testing.T) {
	for _, ahead := range []string{"", "acl\n"} {
		upstream := rig.NewUpstream(t, anyHost)
		upstream.SetScript(func(query, reply *dns.Msg, _ bool) *dns.Msg {
			if strings.HasPrefix(query.Question[0].Name, "slow") {
				return nil
			}
			return reply
		})
		g := rig.StartGuard(t, upstream, ahead+"guard {\ntimeout 1m\n}")
		conn := dialFrom(t, "127.0.0.1", g)
		askOn(t, conn)
		for _, name := range []string{"slow1", "slow2", "slow3", "slow4", "slow5", "slow6"} {
			_ = conn.WriteMsg(rig.Query(name+".any.test", dns.TypeA))
		}
		if reply := askOn(t, conn); reply == nil || reply.Question[0].Name != "a.any.test." {
			t.Errorf("the first reply is %v", reply)
		}
	}
}

func TestPaddedQueryOverUDP(t *testing.T) {
	g := rig.StartGuard(t, rig.NewUpstream(t, anyHost), "guard")
	query := rig.Query("a.any.test", dns.TypeA)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, 600)}}
	if reply := rig.Exchange(t, "udp", g.Addr, query); len(reply.Answer) != 1 {
		t.Errorf("got %v", reply)
	}
}
