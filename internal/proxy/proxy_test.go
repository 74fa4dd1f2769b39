package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const accessDenied = "\x15\x03\x03\x00\x02\x02\x31"

func TestAHelloIsReadWholeHoweverItIsCut(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	for _, size := range []int{1, 3, 100, 1400, 16384} {
		records := inRecords(helloTo("OK.example"), size)
		client := b.dial(b.named, "")
		for _, record := range records {
			client.send(record[:2]).send(record[2:])
		}
		b.accept(server).expect(strings.Join(records, "")).send("answer")
		client.expect("answer")
	}
}

func TestRefusedHellos(t *testing.T) {
	long := slices.Repeat([]string{strings.Repeat("p", 200)}, 79)
	for name, c := range map[string]struct{ hello, want string }{
		"another host": {helloTo("other.example"), "deny tls other.example domain_not_allowed"},
		"no name":      {helloTo(""), "deny tls no_server_name"},
		"a port":       {helloTo("ok.example:8443"), "deny tls no_server_name"},
		"Unicode":      {helloTo("ok。example"), "deny tls no_server_name"},
		"cut short":    {helloTo("ok.example")[:900], "deny tls no_server_name"},
		"too long":     {helloFor(&tls.Config{ServerName: "ok.example", NextProtos: long}), "deny tls no_server_name"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.allow("ok.example")
			client := b.dial(b.named, c.hello)
			_ = client.CloseWrite()
			client.expectRest(accessDenied)
			b.wantRecorded(c.want)
		})
	}
}

func TestWhatCannotBeRecordedIsNotSent(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	b.change(func() { b.stopped = true })
	for _, first := range []string{helloTo("ok.example"), "GET / HTTP/1.1\r\nHost: ok.example\r\n\r\n"} {
		b.dial(b.named, first).expectRest("[reset]")
	}
	b.wantRecorded("allow tls ok.example", "allow http ok.example")
	_ = server.(*net.TCPListener).SetDeadline(time.Now().Add(50 * time.Millisecond))
	for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
		newPeer(t, conn, nil).expectRest("[reset]")
	}
}

func TestAProbeOfThePortIsNoDecision(t *testing.T) {
	b := newBench(t)
	for _, addr := range []string{b.named, b.explicit} {
		client := b.dial(addr, "")
		_ = client.CloseWrite()
		client.expectRest("")
	}
	b.wantRecorded()
}

func TestATunnelLeadsToItsOwnHostAndJudgesTheNameInside(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	b.allow("also.example")
	b.tunnel("ok.example:443").send(helloTo("other.example")).expectRest(accessDenied)
	b.accept(server).expectRest("")

	hello := helloTo("also.example")
	client := b.tunnel("ok.example:443").send(hello)
	far := b.accept(server).expect(hello)
	b.change(func() { delete(b.hosts, "also.example") })
	client.expectRest("[reset]")
	far.expectRest("[reset]")
	b.wantRecorded("deny tls other.example domain_not_allowed", "allow tls also.example", "allow tls ok.example", "deny tls also.example domain_denied")
}

func TestAnSSHBannerWaitsForTheServers(t *testing.T) {
	const banner = "SSH-2.0-x / HTTP/1.1\r\nHost: other.example\r\n\r\n"
	b := newBench(t)
	server := b.allow("ok.example")

	client := b.tunnel("ok.example:443").send(banner)
	b.accept(server).send("HTTP/1.1 408 Request Timeout\r\n\r\n").expectRest("")
	client.expectRest("[reset]")

	client = b.tunnel("ok.example:443").send(banner)
	far := b.accept(server).send("SS").send("H-2.0-server\r\n").expect(banner)
	_ = far.Close()
	client.expectRest("SSH-2.0-server\r\n")

	b.tunnel("ok.example:80").send(banner).expectRest("[reset]")
	b.accept(server).expectRest("")
	b.wantRecorded("deny tcp ok.example no_server_name", "allow tcp ok.example", "deny tcp ok.example no_server_name")
}

func TestHalfClosesAndResetsPassThrough(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	pair := func(swap bool) (peer, peer) {
		client, far := b.tunnel("ok.example:22"), b.accept(server)
		if swap {
			return far, client
		}
		return client, far
	}
	for _, swap := range []bool{false, true} {
		first, second := pair(swap)
		_ = first.send("question").CloseWrite()
		if got, err := io.ReadAll(second); string(got) != "question" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
		_ = second.send("answer").Close()
		first.expectRest("answer")

		first, second = pair(swap)
		newStream(first.send("last words").TCPConn).reset()
		second.expectRest("last words[reset]")
	}
	b.wantRecorded(slices.Repeat([]string{"allow tcp ok.example"}, 4)...)
}

func TestBulkArrivesWholeAndIsCounted(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	data := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	client, far := b.tunnel("ok.example:22"), b.accept(server)
	go func() {
		_, _ = io.Copy(far, far)
		_ = far.send("!").Close()
	}()
	go func() {
		_, _ = client.Write(data)
		_ = client.CloseWrite()
	}()
	if got, err := io.ReadAll(client); !bytes.Equal(got, append(data, '!')) {
		t.Fatalf("got %d other bytes, and %v", len(got), err)
	}
	b.wantRecorded("allow tcp ok.example")
	if got := b.traffic["ok.example"]; got != [2]uint64{20 << 20, 20<<20 + 1} {
		t.Errorf("counted %d", got)
	}
}

func TestASilentClientGetsOnlyItsShare(t *testing.T) {
	b := newBenchOf(t, 8)
	server := b.allow("ok.example")
	var silent []peer
	for range 4 {
		silent = append(silent, b.dial(b.explicit, ""))
	}
	if got := b.dial(b.explicit, "CONNECT ok.example:22 HTTP/1.1\r\n\r\n").rest(); !strings.Contains(got, ": overloaded\nThis client has as many") {
		t.Errorf("got %q", got)
	}

	listener := listen(t)
	b.proxy.Serve(listener, Entrance{Way: verdict.WayProxy, Client: netip.MustParseAddr("192.0.2.1")}, b.script)
	b.dial(listener.Addr().String(), "CONNECT ok.example:22 HTTP/1.1\r\n\r\n").expect(string(established))
	b.accept(server)

	for _, client := range silent {
		_ = client.Close()
	}
	eventually(t, "the slots", func() bool { return b.proxy.Open() == 1 })
	b.tunnel("ok.example:22")
}

func TestARedirectedListenerRefusesToBeDialled(t *testing.T) {
	b, listener := newBench(t), listen(t)
	b.proxy.Serve(listener, Entrance{Way: verdict.WayFence}, b.script)
	if conn, err := net.Dial("tcp", listener.Addr().String()); err == nil { // the reset may come first
		newPeer(t, conn, nil).expectRest("[reset]")
	}
	b.wantRecorded()
}

func TestDrainLetsConnectionsFinish(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	client, far := b.tunnel("ok.example:22"), b.accept(server)
	drained := make(chan struct{})
	go func() {
		b.proxy.Drain(context.Background())
		close(drained)
	}()
	eventually(t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", b.explicit)
		return err != nil || conn.Close() != nil
	})
	far.send("still here")
	client.expect("still here")
	select {
	case <-drained:
		t.Fatal("drained with a connection open")
	default:
	}
	_, _ = far.Close(), client.Close()
	<-drained
}

func TestFlushDeliversWhatAClientLeftBehind(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	client, far := b.tunnel("ok.example:22"), b.accept(server)
	_ = client.send("last words").Close()
	b.proxy.Flush(context.Background())
	b.proxy.Close()
	far.expectRest("last words")
}

func TestDialFallsBackAcrossAddresses(t *testing.T) {
	server := addrPort(listen(t).Addr())
	route := &verdict.Route{Decision: verdict.Decision{Outcome: verdict.Allow, Port: server.Port()}}
	route.Addrs = append(slices.Repeat([]netip.Addr{netip.IPv6Loopback()}, 2*maxAttempts), server.Addr())
	conn, err := Dial(t.Context(), route)
	if err != nil || addrPort(conn.RemoteAddr()) != server {
		t.Fatalf("got %v, %v", conn, err)
	}
	_ = conn.Close()
	route.Outcome = verdict.Deny
	if _, err := Dial(t.Context(), route); err == nil {
		t.Error("dialled a denied route")
	}
}

func TestAlternate(t *testing.T) {
	parse := func(text string) (addrs []netip.Addr) {
		for _, word := range strings.Fields(text) {
			addrs = append(addrs, netip.MustParseAddr(word))
		}
		return addrs
	}
	if got := alternate(parse("::2 1.0.0.1 1.0.0.2 1.0.0.3 ::1")); !slices.Equal(got, parse("::2 1.0.0.1 ::1 1.0.0.2 1.0.0.3")) {
		t.Error(got)
	}
}

func TestAHostThatIsDownIsAFailure(t *testing.T) {
	b := newBench(t)
	b.hosts["ok.example"] = netip.MustParseAddrPort("127.0.0.1:1")
	got := b.dial(b.explicit, "CONNECT ok.example:443 HTTP/1.1\r\n\r\n").rest()
	if !strings.HasPrefix(got, "HTTP/1.1 502 ") || !strings.Contains(got, "\r\nProxy-Status: dnsguard; error=connection_refused;") {
		t.Errorf("got %q", got)
	}
	b.dial(b.named, helloTo("ok.example")).expectRest("\x15\x03\x03\x00\x02\x02\x50")
}

func TestVia(t *testing.T) {
	const credentials = "Proxy-Authorization: Basic dXNlcjpwQHNz\r\n"
	b, parent := newBench(t), listen(t)
	b.change(func() {
		b.hosts["ok.example"] = netip.MustParseAddrPort("127.0.0.1:1")
		b.via = &url.URL{Scheme: "http", Host: parent.Addr().String(), User: url.UserPassword("user", "p@ss")}
	})
	const connect = "CONNECT ok.example:1 HTTP/1.1\r\nHost: ok.example:1\r\n" + credentials + "\r\n"

	client := b.dial(b.explicit, "CONNECT ok.example:22 HTTP/1.1\r\nProxy-Authorization: Basic eDp5\r\n\r\nearly")
	b.accept(parent).expect(connect).send("HTTP/1.0 200 OK\r\n\r\nbanner").expect("early")
	client.expect(string(established) + "banner")

	client = b.dial(b.explicit, "CONNECT ok.example:22 HTTP/1.1\r\n\r\n")
	b.accept(parent).expect(connect).send("HTTP/1.1 407 Who\r\nContent-Length: 12\r\n\r\ndXNlcjpwQHNz")
	if got := client.rest(); !strings.HasSuffix(got, "via proxy answered 407 Proxy Authentication Required.\n") || strings.Contains(got, "dXNl") {
		t.Errorf("got %q", got)
	}

	b.dial(b.named, "TRACE /a HTTP/1.1\r\nHost: ok.example\r\nMax-Forwards: 0\r\n\r\n")
	b.accept(parent).expect("TRACE http://ok.example:1/a HTTP/1.1\r\nHost: ok.example\r\n" + credentials + "\r\n")

	const upgrade = "GET / HTTP/1.1\r\nHost: ok.example\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	b.dial(b.named, upgrade)
	b.accept(parent).expect(connect).send("HTTP/1.1 200 OK\r\n\r\n").expect(upgrade)
}
