package fence

import (
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

const (
	podAddr = sites.Local4
	// resolver is the guard's upstream. The world answers DNS on every address.
	resolver = "10.96.0.10"
)

// inPod reports whether the test is running in its own namespace. See rig.InNamespace.
func inPod(t *testing.T) bool {
	t.Helper()
	t.Parallel()
	return rig.InNamespace(t)
}

// world is the namespace beyond the pod's link. On every address it echoes on
// TCP ports 22, 4443 and 8443, and answers DNS on port 53 and UDP ports 443, 4443 and 5353.
type world struct {
	*rig.Upstream
	far *sites.Namespace
}

// newWorld joins the calling test's namespace to a new world that serves records.
func newWorld(tb testing.TB, records string) *world {
	tb.Helper()
	w := &world{Upstream: rig.NewUpstream(tb, records), far: sites.NewNamespace(tb)}
	w.do(func() {
		for _, port := range []string{":22", ":4443", ":8443"} {
			echo(tb, port)
		}
		serveDNS(tb, w.Upstream, "tcp", ":53")
		for _, port := range []string{":53", ":443", ":4443", ":5353"} {
			serveDNS(tb, w.Upstream, "udp", port)
		}
	})
	rig.Eventually(tb, "the link", func() bool { return try("tcp", "[fd44::1]:22") == nil && try("tcp", "10.244.0.1:22") == nil })
	return w
}

// do runs call in the world: the sockets and processes that it makes belong there.
func (w *world) do(call func()) { w.far.Do(call) }

func ip(tb testing.TB, commands string) {
	if r := rig.Run(tb, commands+"\n", "ip", "-batch", "-"); r.Code != 0 {
		tb.Errorf("ip: %s", r.Stderr)
	}
}

// sysctl changes a setting of the calling thread's network namespace.
func sysctl(tb testing.TB, name, value string) {
	if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil {
		tb.Error(err)
	}
}

// serve handles each connection to a TCP address until the test ends.
func serve(tb testing.TB, addr string, handle func(net.Conn)) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		tb.Error(err)
		return
	}
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

func echo(tb testing.TB, addr string) {
	serve(tb, addr, func(conn net.Conn) {
		// The wrappers keep io from using a larger buffer or a pipe for a few bytes.
		_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 64))
	})
}

func serveDNS(tb testing.TB, handler dns.Handler, network, addr string) {
	started := make(chan struct{})
	server := &dns.Server{Handler: handler, NotifyStartedFunc: func() { close(started) }}
	var err error
	if network == "udp" {
		server.PacketConn, err = net.ListenPacket(network, addr)
	} else {
		server.Listener, err = net.Listen(network, addr)
	}
	if err != nil {
		tb.Error(err)
		return
	}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	tb.Cleanup(func() { _ = server.Shutdown() })
}

// asked reports whether a query for name has reached the world.
func (w *world) asked(name string) bool {
	for _, query := range w.Queries() {
		if strings.EqualFold(query.Question[0].Name, dns.Fqdn(name)) {
			return true
		}
	}
	return false
}

// numberedHosts gives each host "N.anything" count addresses that no other number has.
func numberedHosts(count int) rig.Script {
	return func(query, reply *dns.Msg, _ bool) *dns.Msg {
		q := query.Question[0]
		label, _, _ := strings.Cut(q.Name, ".")
		n, err := strconv.Atoi(label)
		if err != nil {
			return reply
		}
		reply.Rcode = dns.RcodeSuccess
		for i := 0; i < count && q.Qtype == dns.TypeA; i++ {
			header := dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 600}
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: nthAddr(n*count + i).AsSlice()})
		}
		return reply
	}
}
