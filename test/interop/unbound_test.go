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
