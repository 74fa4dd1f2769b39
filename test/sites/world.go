//go:build linux

// Package sites is a small Internet for tests: two web sites on one address, a Git and an SSH
// server, and an upstream that knows them. It lives in a network namespace of its own.
package sites

import (
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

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

// World is the namespace at the far end of the test's default routes. It has every address.
type World struct {
	*rig.Upstream
	*Web
	calls chan func()
}

// New joins the calling test's namespace, which must be from rig.InNamespace, to a new world.
func New(tb testing.TB) *World {
	tb.Helper()
	if links, err := net.Interfaces(); err != nil || hasLinkUp(links) {
		tb.Fatalf("refusing to change the routes of a namespace that has links of its own (%v)", err)
	}
	w := &World{Upstream: rig.NewUpstream(tb, Records), Web: newWeb(tb), calls: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		made <- unix.Unshare(unix.CLONE_NEWNET)
		for call := range w.calls {
			call()
		}
	}()
	if err := <-made; err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { close(w.calls) })
	w.link(tb)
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

func hasLinkUp(links []net.Interface) bool {
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return true
		}
	}
	return false
}

func answers(addr string) bool {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	return err == nil && conn.Close() == nil
}

func (w *World) link(tb testing.TB) {
	var thread int
	w.Do(func() { thread = unix.Gettid() })
	ip(tb, `link add eth0 type veth peer name near netns `+strconv.Itoa(thread)+`
		address add `+Local4+`/24 dev eth0
		address add `+Local6+`/64 dev eth0 nodad
		link set eth0 up
		route add default via 10.244.0.1
		route add ::/0 via fd44::1`)
	w.Do(func() {
		ip(tb, `link set lo up
			address add 10.244.0.1/24 dev near
			address add fd44::1/64 dev near nodad
			link set near up
			route add local 0.0.0.0/0 dev lo table main
			route add local ::/0 dev lo table main`)
		for _, family := range []string{"ipv4", "ipv6"} {
			if err := os.WriteFile("/proc/sys/net/"+family+"/ip_nonlocal_bind", []byte("1"), 0); err != nil {
				tb.Error(err)
			}
		}
	})
}

func ip(tb testing.TB, commands string) {
	if r := rig.Run(tb, commands+"\n", "ip", "-batch", "-"); r.Code != 0 {
		tb.Errorf("ip: %s", r.Stderr)
	}
}

// Do runs call in the world: the sockets and processes that it makes belong there. It must not call Fatal.
func (w *World) Do(call func()) {
	done := make(chan struct{})
	w.calls <- func() {
		defer close(done)
		call()
	}
	<-done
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
