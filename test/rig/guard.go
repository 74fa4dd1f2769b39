package rig

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"
)

// Ready is what dnsguard prints once it answers.
const Ready = "dnsguard is ready"

// Guard is a running dnsguard binary.
type Guard struct {
	*Process
	Addr     string // where it answers
	Dir      string // its working directory, which holds its Corefile
	Upstream string // where it forwards to
}

// StartGuard runs dnsguard on a free port. Its one server block holds plugins,
// such as "guard", and forwards to upstream.
func StartGuard(tb testing.TB, upstream *Upstream, plugins string) *Guard {
	tb.Helper()
	g := &Guard{Addr: FreeAddr(tb), Dir: tb.TempDir(), Upstream: upstream.Addr}
	g.Start(tb, g.Block(plugins))
	return g
}

// Block returns a whole Corefile around plugins, whose first line is line 2.
func (g *Guard) Block(plugins string) string {
	host, port, _ := net.SplitHostPort(g.Addr)
	return fmt.Sprintf(".:%s {\n%s\nbind %s\nforward . %s\n}\n", port, plugins, host, g.Upstream)
}

// Start runs dnsguard in g.Dir on a whole Corefile, and waits until it answers.
// A wrapper, such as "setpriv" with its arguments, is put before the binary.
func (g *Guard) Start(tb testing.TB, corefile string, wrapper ...string) {
	tb.Helper()
	WriteFile(tb, g.Dir, "Corefile", corefile)
	args := append(wrapper[:len(wrapper):len(wrapper)], Binary(tb, "dnsguard"), "-conf", "Corefile")
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = g.Dir
	g.Process = Spawn(tb, cmd)
	g.Await(tb, Ready)
}

// Reload has the guard read a whole new Corefile, and reports whether it took it.
func (g *Guard) Reload(tb testing.TB, corefile string) (taken bool) {
	tb.Helper()
	WriteFile(tb, g.Dir, "Corefile", corefile)
	seen := len(g.Output())
	if err := g.Cmd.Process.Signal(syscall.SIGUSR1); err != nil {
		tb.Fatal(err)
	}
	Eventually(tb, "the reload", func() bool {
		out := g.Output()[seen:]
		taken = strings.Contains(out, "Reloading complete")
		return taken || strings.Contains(out, "[ERROR] SIGUSR1")
	})
	return taken
}

// Ask sends one query over UDP with EDNS, and returns the reply.
func (g *Guard) Ask(tb testing.TB, name string, qtype uint16) *dns.Msg {
	tb.Helper()
	return Exchange(tb, "udp", g.Addr, Query(name, qtype))
}

// Query returns a query with EDNS.
func Query(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype).SetEdns0(1232, false)
}

// Exchange sends query to server over "udp" or "tcp", and returns the reply.
func Exchange(tb testing.TB, network, server string, query *dns.Msg) *dns.Msg {
	tb.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: Patience}).Exchange(query, server)
	if err != nil {
		tb.Fatalf("%s: %v", query.Question[0].Name, err)
	}
	return reply
}
