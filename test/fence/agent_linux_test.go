package fence

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/test/rig"
)

const agentUID = 1000

// dialAs connects with a socket that belongs to uid. local may be nil.
func dialAs(uid int, local net.Addr, network, addr string) (net.Conn, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Setfsuid(uid)
	defer func() { _ = unix.Setfsuid(0) }()
	conn, err := (&net.Dialer{LocalAddr: local, Timeout: rig.Patience}).Dial(network, addr)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(rig.Patience))
	}
	return conn, err
}

func dial(network, addr string) (net.Conn, error) { return dialAs(agentUID, nil, network, addr) }

func exchange(conn net.Conn, query *dns.Msg) (*dns.Msg, error) {
	reply, _, err := (&dns.Client{Timeout: rig.Patience}).ExchangeWithConn(query, &dns.Conn{Conn: conn})
	return reply, err
}

// ask sends a query as the agent.
func ask(tb testing.TB, network, server string, query *dns.Msg) *dns.Msg {
	tb.Helper()
	conn := mustDial(tb, network, server)
	defer conn.Close()
	reply, err := exchange(conn, query)
	if err != nil {
		tb.Fatalf("%s at %s over %s: %v", query.Question[0].Name, server, network, err)
	}
	return reply
}

func mustDial(tb testing.TB, network, addr string) net.Conn {
	tb.Helper()
	conn, err := dial(network, addr)
	if err != nil {
		tb.Fatal(err)
	}
	return conn
}

// roundTrip sends something over conn, and waits for what the world sends back.
func roundTrip(conn net.Conn) error {
	if _, overUDP := conn.(*net.UDPConn); overUDP {
		_, err := exchange(conn, rig.Query("probe.test", dns.TypeA))
		return err
	}
	if _, err := conn.Write([]byte("hello")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, len("hello")))
	return err
}

// try makes a new connection as the agent, and uses it.
func try(network, addr string) error {
	conn, err := dial(network, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	return roundTrip(conn)
}

// rejected reports whether err is the fence's doing. A packet that was merely dropped ends in a timeout.
func rejected(err error) bool { return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EPERM) }

// wantOpen checks targets such as "tcp 93.184.216.34:4443".
func wantOpen(tb testing.TB, targets ...string) {
	tb.Helper()
	for _, target := range targets {
		network, addr, _ := strings.Cut(target, " ")
		if err := try(network, addr); err != nil {
			tb.Errorf("%s should be open: %v", target, err)
		}
	}
}

func wantClosed(tb testing.TB, targets ...string) {
	tb.Helper()
	for _, target := range targets {
		network, addr, _ := strings.Cut(target, " ")
		if err := try(network, addr); !rejected(err) {
			tb.Errorf("%s should be rejected, got error %v", target, err)
		}
	}
}

func awaitClosed(tb testing.TB, addr string) {
	tb.Helper()
	rig.Eventually(tb, addr+" to close", func() bool { return rejected(try("tcp", addr)) })
}

// asUser returns the command that runs a program as uid, with no capabilities but those named.
func asUser(uid int, capabilities ...string) []string {
	id, caps := strconv.Itoa(uid), strings.Join(append([]string{"-all"}, capabilities...), ",+")
	return []string{"setpriv", "--reuid=" + id, "--regid=" + id, "--clear-groups", "--inh-caps=" + caps, "--ambient-caps=" + caps}
}

// runAsAgent runs a program without privileges or proxy settings.
func runAsAgent(tb testing.TB, command ...string) rig.Result {
	tb.Helper()
	args := append(asUser(agentUID), "env", "-i", "--chdir=/", "HOME=/nonexistent", "PATH="+os.Getenv("PATH"))
	return rig.Run(tb, "", args[0], append(args[1:], command...)...)
}
