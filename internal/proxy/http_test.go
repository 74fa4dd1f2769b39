package proxy

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

const (
	get     = "GET / HTTP/1.1\r\nHost: ok.example\r\n\r\n"
	getBad  = "GET / HTTP/1.1\r\nHost: other.example\r\n\r\n"
	ok      = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	blocked = "HTTP/1.1 403 Forbidden (dnsguard: domain_not_allowed)\r\n"
)

func crlf(text string) string { return strings.ReplaceAll(text, "|", "\r\n") }

func TestWhatTheServerGets(t *testing.T) {
	for name, c := range map[string]struct{ sent, want string }{
		"order, case and no additions": {"GET /a%2fb?c=%zz;d HTTP/1.1|Host: OK.example:8080|x-b: 1|Pragma: no-cache|X-A: 2|x-b: 3||", ""},
		"HTTP/1.0":                     {"GET / HTTP/1.0|Host: ok.example|Connection: keep-alive||", ""},
		"OPTIONS *":                    {"OPTIONS * HTTP/1.1|Host: ok.example||", ""},
		"a body":                       {"POST / HTTP/1.1|Host: ok.example|Content-Length: 39||" + getBad, ""},
		"bare line feeds":              {"GET / HTTP/1.1\nHost: ok.example\nA: b\n\n", "GET / HTTP/1.1|Host: ok.example|A: b||"},
		"the URL beats Host":           {"GET HTTP://u@ok.example?q HTTP/1.1|Host: other.example||", "GET /?q HTTP/1.1|Host: ok.example||"},
		"fields for a proxy":           {"GET / HTTP/1.1|Host: ok.example|Proxy-Connection: close|proxy-authorization: x||", get},
		"h2c": {
			"GET / HTTP/1.1|Host: ok.example|Connection: Upgrade, HTTP2-Settings|Upgrade: H2C|HTTP2-Settings: AAMA||", get,
		},
		"h2c beside another": {
			"GET / HTTP/1.1|Host: ok.example|Connection: upgrade|Upgrade: websocket,h2c|Upgrade: HTTP/2.0||",
			"GET / HTTP/1.1|Host: ok.example|Connection: upgrade|Upgrade: websocket||",
		},
		"two framings": {
			"POST / HTTP/1.1|Host: ok.example|Content-Length: 3|Transfer-Encoding: Chunked|Connection: Transfer-Encoding||02;x=y|ab|0|Sum: 1|Host: other.example||",
			"POST / HTTP/1.1|Host: ok.example|Transfer-Encoding: chunked||2|ab|0|Sum: 1||",
		},
		"chunks in HTTP/1.0": {
			"POST / HTTP/1.0|Host: ok.example|Transfer-Encoding: chunked|Content-Length: 01||a", "POST / HTTP/1.0|Host: ok.example|Content-Length: 1||a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.want == "" {
				c.want = c.sent
			}
			b := newBench(t)
			server := b.allow("ok.example")
			client := b.dial(b.named, crlf(c.sent)+"\r\n"+getBad)
			b.accept(server).expect(crlf(c.want)).send(ok).expectRest("")
			client.expect(ok + blocked).rest()
			b.wantRecorded("allow http ok.example", "deny http other.example domain_not_allowed")
		})
	}
}

func TestRequestsThatNameNoOneHost(t *testing.T) {
	for _, sent := range []string{
		"GET / HTTP/1.0||",
		"GET / HTTP/1.1|Host: ok.example|Host: other.example||",
		"GET / HTTP/1.1|Host: ok.example|Host : other.example||",
		"GET / HTTP/1.1|Host: ok.example|A: b| Host: other.example||",
		"GET / HTTP/1.1|Host: ok.example|A: b\rHost: other.example||",
		"GET / HTTP/1.1|Host: ok.example,other.example||",
		"GET / HTTP/1.1|Host: ok.example:80@other.example||",
		"GET other.example:80 HTTP/1.1|Host: ok.example||",
		"GET http:/other.example/ HTTP/1.1|Host: ok.example||",
		"GET https://ok.example/ HTTP/1.1||",
		"CONNECT ok.example:443 HTTP/1.1||",
		"POST / HTTP/1.1|Host: ok.example|Content-Length: 1|Content-Length: 2||",
		"POST / HTTP/1.1|Host: ok.example|Transfer-Encoding: gzip, chunked||",
		"PRI * HTTP/2.0||SM||",
		"EHLO ok.example|",
		"GET / HTTP/1.1|Host: ok.example|A: " + strings.Repeat("a", maxHead) + "||",
	} {
		b := newBench(t)
		b.allow("ok.example")
		if got := b.dial(b.named, crlf(sent)).rest(); !strings.HasPrefix(got, "HTTP/1.1 403 ") || !strings.Contains(got, "no_server_name\nThe request was refused: ") {
			t.Errorf("%.80q got %q", sent, got)
		}
		b.wantRecorded("deny http no_server_name")
	}
}

func TestAHeadOfTheLargestSizePasses(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	head := crlf("GET / HTTP/1.1|Host: ok.example|A: ")
	head += strings.Repeat("a", maxHead-len(head)-4) + "\r\n\r\n"
	b.dial(b.named, get+head)
	b.accept(server).expect(get).send(ok).expect(head)
}

func TestARefusal(t *testing.T) {
	const head = blocked + `Proxy-Status: dnsguard; error=http_request_denied; details="domain_not_allowed"|` +
		"Content-Type: text/plain; charset=utf-8|X-Content-Type-Options: nosniff|Cache-Control: no-store|Content-Length: 54|Connection: close||"
	b := newBench(t)
	b.dial(b.explicit, crlf("GET http://other.example/ HTTP/1.1||")).expectRest(crlf(head) + "dnsguard blocked other.example:80: domain_not_allowed\n")
	b.dial(b.explicit, crlf("HEAD http://other.example/ HTTP/1.1||")).expectRest(crlf(head))
	if got := b.dial(b.explicit, get).rest(); !strings.Contains(got, "this is a proxy") {
		t.Errorf("got %q", got)
	}
}

func TestResponsesPassUnchangedAndKeepTheConnection(t *testing.T) {
	for name, c := range map[string]struct{ method, response string }{
		"odd fields": {"GET", "HTTP/1.1 200 Fine|b: 1|A:2|content-length: 0||"},
		"chunks":     {"GET", "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2;x|ab|9c40|" + strings.Repeat("c", 40000) + "|0|Sum: 1||"},
		"long":       {"GET", "HTTP/1.1 200 OK|Content-Length: 3000000||" + strings.Repeat("c", 3000000)},
		"long head":  {"GET", "HTTP/1.1 204 No Content|A: " + strings.Repeat("a", 40000) + "||"},
		"interim":    {"GET", "HTTP/1.1 103 Early Hints|Link: </a>||HTTP/1.1 100 Continue||" + ok},
		"HEAD":       {"HEAD", "HTTP/1.1 200 OK|Content-Length: 5||"},
		"304":        {"GET", "HTTP/1.1 304 Not Modified|Transfer-Encoding: chunked||"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			server := b.allow("ok.example")
			request := strings.Replace(get, "GET", c.method, 1)
			client := b.dial(b.named, request)
			far := b.accept(server).expect(request)
			go far.send(crlf(c.response))
			client.expect(crlf(c.response)).send(get)
			_ = far.expect(get).send(ok).Close()
			client.expectRest(ok)
			b.wantRecorded("allow http ok.example", "allow http ok.example")
		})
	}
}

func TestAfterAResponseWithNoClearEndNoRequestFollows(t *testing.T) {
	for _, response := range []string{"HTTP/1.0 200 OK||text", "HTTP/1.1 200 OK|odd||", "HTTP/1.1 101 Unasked|Upgrade: h2c||"} {
		b := newBench(t)
		server := b.allow("ok.example")
		client := b.dial(b.named, get)
		far := b.accept(server).expect(get).send(crlf(response))
		client.expect(crlf(response)).send(getBad)
		far.expectRest("")
	}
}

func TestBytesThatNobodyAskedForAreNotAnotherHostsAnswer(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	client := b.dial(b.named, get)
	b.accept(server).expect(get).send(ok + "HTTP/1.1 302 Found\r\n\r\n")
	client.expectRest(ok)
}

func TestBodiesStreamBothWays(t *testing.T) {
	b := newBench(t)
	server := b.allow("ok.example")
	head := crlf("POST / HTTP/1.1|Host: ok.example|Expect: 100-continue|Transfer-Encoding: chunked||")
	client := b.dial(b.named, head)
	far := b.accept(server).expect(head)
	for _, turn := range [][2]string{{"HTTP/1.1 100 Continue||", "1|a|"}, {"HTTP/1.1 200 OK|Transfer-Encoding: chunked||1|A|", "1|b|"}, {"1|B|", "0||"}, {"0||", get}} {
		far.send(crlf(turn[0]))
		client.expect(crlf(turn[0])).send(crlf(turn[1]))
		far.expect(crlf(turn[1]))
	}
	_ = client.Close()
	far.expectRest("") // so a server learns that nobody waits for its answer
}

func TestAnEarlyAnswerOutlivesTheServersReset(t *testing.T) {
	const tooLarge = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"
	head := crlf("PUT / HTTP/1.1|Host: ok.example|Content-Length: 1000000000||")
	b := newBench(t)
	server := b.allow("ok.example")
	for range 20 {
		client := b.dial(b.named, head)
		go func() { _, _ = client.Write(make([]byte, 1<<20)) }()
		_ = b.accept(server).expect(head + "\x00").send(tooLarge).Close()
		client.expect(tooLarge).rest()
	}
}

func TestAHeadMustComeInTimeButAnIdleConnectionStays(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	server := b.allow("ok.example")
	hello := helloTo("ok.example")
	idleTLS := b.dial(b.named, hello)
	farTLS := b.accept(server).expect(hello)
	idleHTTP := b.dial(b.named, get)
	farHTTP := b.accept(server).expect(get).send(ok)
	slowSecond := b.dial(b.named, get+get[:20])
	b.accept(server).expect(get).send(ok)
	silent, slowHello := b.dial(b.named, ""), b.dial(b.named, hello[:100])

	silent.expectRest("[reset]")
	slowHello.expectRest(accessDenied)
	if got := slowSecond.expect(ok).rest(); !strings.HasSuffix(got, "did not come within 10s.\n") {
		t.Errorf("got %q", got)
	}
	idleTLS.send("more")
	farTLS.expect("more")
	idleHTTP.expect(ok).send(get)
	farHTTP.expect(get)
}

func TestAnUpgradeIsATunnelOnlyAfter101(t *testing.T) {
	upgrade := crlf("GET / HTTP/1.1|Host: ok.example|Connection: Upgrade|Upgrade: websocket||")
	b := newBench(t)
	server := b.allow("ok.example")

	client := b.dial(b.named, upgrade+getBad)
	b.accept(server).expect(upgrade).send(ok).expectRest("")
	client.expect(ok + blocked)

	client = b.dial(b.named, upgrade+"\r\nearly")
	far := b.accept(server).expect(upgrade).send("HTTP/1.1 101 OK\r\n\r\nframe").expect("\r\nearly")
	_ = client.expect("HTTP/1.1 101 OK\r\n\r\nframe").send("late").CloseWrite()
	far.expectRest("late")
	client.expectRest("")
}

func TestEachRequestGoesToItsOwnHost(t *testing.T) {
	b := newBench(t)
	first, second := b.allow("ok.example"), b.allow("also.example")
	client := b.dial(b.explicit, crlf("GET http://ok.example/ HTTP/1.1||GET http://also.example/ HTTP/1.1||CONNECT ok.example:22 HTTP/1.1||raw"))
	b.accept(first).expect(get).send(ok).expectRest("")
	b.accept(second).expect(crlf("GET / HTTP/1.1|Host: also.example||")).send(ok).expectRest("")
	_ = b.accept(first).expect("raw").Close()
	client.expectRest(ok + ok + string(established))
	b.wantRecorded("allow http ok.example", "allow http also.example", "allow tcp ok.example")
	if got := b.traffic["also.example"]; got != [2]uint64{38, uint64(len(ok))} {
		t.Errorf("counted %d", got)
	}
}

// FuzzFirstBytes checks that whatever a client sends, the server gets either a hello for the allowed host or only requests for it.
func FuzzFirstBytes(f *testing.F) {
	for _, seed := range []string{
		helloTo("ok.example"), helloTo("no.example"), strings.Join(inRecords(helloTo("ok.example"), 50), ""), get + getBad, "SSH-2.0-x\r\n",
		crlf("POST http://ok.example/ HTTP/1.1|Transfer-Encoding: chunked|Content-Length: 4||1|a|0|A: b||") + getBad,
		crlf("PUT / HTTP/1.1|Host: ok.example|Content-Length: 2|Upgrade: h2c, a|Connection: upgrade||ab") + get,
	} {
		f.Add([]byte(seed), true)
		f.Add([]byte(seed), false)
	}
	b := newBench(f)
	server := b.allow("ok.example")
	hosts := make(chan string, 1<<16)
	go func() {
		for conn, err := server.Accept(); err == nil; conn, err = server.Accept() {
			reportHosts(conn.(*net.TCPConn), hosts)
		}
	}()
	f.Fuzz(func(t *testing.T, sent []byte, inTunnel bool) {
		addr := b.named
		if inTunnel {
			addr, sent = b.explicit, append([]byte("CONNECT ok.example:80 HTTP/1.1\r\n\r\n"), sent...)
		}
		conn, err := net.Dial("tcp", addr)
		client := newPeer(t, conn, err)
		_, _ = client.Write(sent)
		_ = client.CloseWrite()
		client.rest()
		eventually(t, "the session to end", func() bool { return b.proxy.Open() == 0 })
		b.change(func() { b.recorded = nil })
		for len(hosts) > 0 {
			host, _, _ := strings.Cut(<-hosts, ":")
			if !strings.EqualFold(strings.TrimSuffix(host, "."), "ok.example") {
				t.Fatalf("the server was asked for %q", host)
			}
		}
	})
}

// reportHosts plays a server that reads with the standard library alone.
func reportHosts(conn *net.TCPConn, hosts chan<- string) {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	if first, _ := reader.Peek(1); bytes.Equal(first, []byte{tlsHandshakeRecord}) {
		// A hello that the server cannot read reaches no site.
		hosts <- cmp.Or(serverName(reader), "ok.example")
		return
	}
	for {
		if _, err := reader.Peek(1); err != nil {
			return
		}
		request, err := http.ReadRequest(reader)
		if err != nil {
			hosts <- "a request that it cannot read"
			return
		}
		hosts <- request.Host
		if _, err := io.Copy(io.Discard, request.Body); err != nil {
			return
		}
		_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
	}
}

type replayConn struct {
	net.Conn
	from io.Reader
}

func (c replayConn) Read(p []byte) (int, error)  { return c.from.Read(p) }
func (c replayConn) Write(p []byte) (int, error) { return len(p), nil }

// serverName returns the name that crypto/tls finds in a hello.
func serverName(from io.Reader) (name string) {
	_ = tls.Server(replayConn{from: from}, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		name = info.ServerName
		return nil, io.EOF
	}}).Handshake()
	return name
}
