//go:build linux

// Package sites is a small Internet for tests: two web sites on one address, a Git and an SSH
// server, and an upstream that knows them. It lives in a network namespace of its own.
package sites

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// The hosts. OK and Other share their addresses, as two customers of a CDN do.
const (
	OK      = "ok.example"
	Other   = "other.example"
	SSHHost = "ssh.example"
	Private = "db.corp.example"
)

// The addresses. No packet for them leaves the test's namespaces.
const (
	Shared4     = "93.184.216.34"
	Shared6     = "2606:2800:220:1::34"
	SSHAddr     = "93.184.216.40"
	PrivateAddr = "10.9.0.5"
	// Resolver answers on port 53 as the Upstream does on loopback.
	Resolver = "10.96.0.10"
	// Local4 and Local6 are those of the test's own namespace, on its link to the world.
	Local4 = "10.244.0.2"
	Local6 = "fd44::2"
)

// EchoPort echoes on the shared and private addresses, after a first line "hello".
const EchoPort = "7000"

// Records are what the upstream serves, until a test sets others.
const Records = OK + ". 60 A " + Shared4 + "\n" +
	OK + ". 60 AAAA " + Shared6 + "\n" +
	Other + ". 60 A " + Shared4 + "\n" +
	Other + ". 60 AAAA " + Shared6 + "\n" +
	SSHHost + ". 60 A " + SSHAddr + "\n" +
	Private + ". 60 A " + PrivateAddr + "\n"

// World is a Namespace with the sites in it.
type World struct {
	*rig.Upstream
	*Web
	*Namespace
}

// New joins the calling test's namespace, which must be from rig.InNamespace, to a new world.
func New(tb testing.TB) *World {
	tb.Helper()
	w := &World{Namespace: NewNamespace(tb), Upstream: rig.NewUpstream(tb, Records), Web: newWeb(tb)}
	for _, addr := range []string{Shared4, Shared6, PrivateAddr} {
		w.serve(tb, w.Listen(tb, net.JoinHostPort(addr, "80")), w.Listen(tb, net.JoinHostPort(addr, "443")))
		w.Handle(tb, net.JoinHostPort(addr, EchoPort), func(conn *net.TCPConn) {
			_, _ = io.WriteString(conn, "hello\n")
			_, _ = io.Copy(conn, conn)
		})
	}
	w.serveDNS(tb)
	rig.Eventually(tb, "the link", func() bool { return answers("["+Shared6+"]:80") && answers(Shared4+":80") })
	return w
}

func answers(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	return err == nil && conn.Close() == nil
}

// Listen listens on a TCP address of the world until the test ends.
func (w *World) Listen(tb testing.TB, addr string) net.Listener {
	tb.Helper()
	var listener net.Listener
	var err error
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	w.Do(func() { listener, err = config.Listen(tb.Context(), "tcp", addr) })
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Handle calls handle for each connection to a TCP address of the world, and then closes that.
func (w *World) Handle(tb testing.TB, addr string, handle func(*net.TCPConn)) {
	tb.Helper()
	listener := w.Listen(tb, addr)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
}

func (w *World) serveDNS(tb testing.TB) {
	var packets net.PacketConn
	var err error
	w.Do(func() { packets, err = net.ListenPacket("udp", Resolver+":53") })
	if err != nil {
		tb.Fatal(err)
	}
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: w.Listen(tb, Resolver+":53")}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = w.Upstream, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		tb.Cleanup(func() { _ = server.Shutdown() })
	}
}
