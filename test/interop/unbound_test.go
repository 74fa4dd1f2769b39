package interop

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// startUnbound serves records as local data on one port, and refuses all else.
func startUnbound(t *testing.T, settings string) (addr string) {
	t.Helper()
	rig.Need(t, "unbound")
	addr = rig.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	config := fmt.Sprintf(`server:
interface: %s@%s
username: ""
chroot: ""
directory: ""
pidfile: ""
use-syslog: no
module-config: "iterator"
local-zone: "." refuse
local-zone: "example." static
`, host, port) + strings.ReplaceAll(settings, "PORT", port)
	for record := range strings.SplitSeq(records, "\n") {
		config += fmt.Sprintf("local-data: %q\n", record)
	}
	rig.Spawn(t, exec.Command("unbound", "-d", "-c", rig.WriteFile(t, t.TempDir(), "unbound.conf", config))).Await(t, "start of service")
	return addr
}

func startInFrontOf(t *testing.T, upstream string) *rig.Guard {
	t.Helper()
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: upstream}
	g.Start(t, g.Block("guard"))
	return g
}

func TestUnboundOverUDP(t *testing.T) {
	g := startInFrontOf(t, startUnbound(t, "do-tcp: no\n"))
	checkScreens(t, g.Addr)
	if reply := g.Ask(t, "absent.example", dns.TypeA); reply.Rcode != dns.RcodeNameError {
		t.Errorf("want NXDOMAIN, got\n%v", reply)
	}
}

func TestUnboundOverTLS(t *testing.T) {
	rig.Need(t, "openssl")
	dir := t.TempDir()
	key, cert := filepath.Join(dir, "key.pem"), filepath.Join(dir, "cert.pem")
	rig.Must(t, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert,
		"-subj", "/CN=resolver.example", "-addext", "subjectAltName=DNS:resolver.example")
	addr := startUnbound(t, fmt.Sprintf("do-udp: no\ntls-port: PORT\ntls-service-key: %q\ntls-service-pem: %q\n", key, cert))
	expecting := func(name string) *rig.Guard {
		return startInFrontOf(t, fmt.Sprintf("tls://%s {\ntls %s\ntls_servername %s\n}", addr, cert, name))
	}
	checkScreens(t, expecting("resolver.example").Addr)
	if reply := expecting("other.example").Ask(t, "v4.example", dns.TypeA); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("with a certificate for another name, want SERVFAIL, got\n%v", reply)
	}
}

// Unbound asks for a CNAME's target itself, and would remember one NXDOMAIN for all types.
func TestUnboundInFront(t *testing.T) {
	rig.Need(t, "unbound")
	upstream := rig.NewUpstream(t, `www.example.com. 60 CNAME edge.cdn.example.
edge.cdn.example. 60 TXT hello
edge.cdn.example. 60 A 93.184.216.34
edge.cdn.example. 60 HTTPS 1 . alpn=h2`)
	g := rig.StartGuard(t, upstream, "guard {\nallow www.example.com\n}")
	addr := rig.FreeAddr(t)
	config := fmt.Sprintf(`server:
interface: %s
username: ""
chroot: ""
directory: ""
pidfile: ""
use-syslog: no
module-config: "iterator"
do-not-query-localhost: no
forward-zone:
name: "."
forward-addr: %s
`, strings.Replace(addr, ":", "@", 1), strings.Replace(g.Addr, ":", "@", 1))
	rig.Spawn(t, exec.Command("unbound", "-d", "-c", rig.WriteFile(t, t.TempDir(), "unbound.conf", config))).Await(t, "start of service")
	for _, qtype := range []uint16{dns.TypeTXT, dns.TypeAAAA, dns.TypeMX, dns.TypeA, dns.TypeHTTPS} {
		reply, want := rig.Exchange(t, "udp", addr, rig.Query("www.example.com", qtype)), 2
		if qtype == dns.TypeAAAA || qtype == dns.TypeMX {
			want = 1
		}
		if reply.Rcode != dns.RcodeSuccess || len(reply.Answer) != want {
			t.Errorf("got\n%v", reply)
		}
	}
	for _, query := range upstream.Queries() {
		if name := query.Question[0].Name; name != "www.example.com." {
			t.Errorf("upstream heard of %s", name)
		}
	}
}
