package proxy

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"slices"

	"golang.org/x/net/http/httpguts"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// start is what the first bytes of a connection look like.
type start uint8

const (
	startsOtherwise start = iota
	startsTLS
	startsSSH
	startsHTTP
)

const (
	tlsHandshakeRecord = 22
	sshPrefix          = "SSH-"
	// The extensions that carry an encrypted name: ECH, and its forerunner ESNI.
	extensionECH  = 0xfe0d
	extensionESNI = 0xffce
)

// sniff reads until it can tell the protocol. All that it reads stays pending.
func sniff(s *stream) (start, error) {
	err := s.wait()
	for ; err == nil; err = s.fill() {
		method, _, complete := bytes.Cut(s.pending, []byte(" "))
		switch {
		case s.pending[0] == tlsHandshakeRecord:
			return startsTLS, nil
		case bytes.HasPrefix(s.pending, []byte(sshPrefix)):
			return startsSSH, nil
		case !httpguts.ValidHeaderFieldName(string(method)): // a method is a token, as a field's name is
			return startsOtherwise, nil
		case complete:
			return startsHTTP, nil
		}
	}
	return startsOtherwise, err
}

// hello is what the proxy needs of a TLS ClientHello.
type hello struct {
	named  bool
	target verdict.Target
	ech    bool
}

var errHelloRead = errors.New("the hello has been read")

// helloConn lets crypto/tls read a stream without using its bytes up, and drops what it writes.
type helloConn struct {
	net.Conn
	from   *stream
	offset int
	hello  hello
}

func (c *helloConn) Read(p []byte) (int, error) {
	if c.offset == len(c.from.pending) {
		if err := c.from.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.from.pending[c.offset:])
	c.offset += n
	return n, nil
}

func (c *helloConn) Write(p []byte) (int, error) { return len(p), nil }

var helloConfig = &tls.Config{
	GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		target, err := verdict.ParseTarget(info.ServerName)
		info.Conn.(*helloConn).hello = hello{
			named:  err == nil && target.Port == 0 && httpguts.ValidHostHeader(info.ServerName),
			target: target,
			ech:    slices.Contains(info.Extensions, extensionECH) || slices.Contains(info.Extensions, extensionESNI),
		}
		return nil, errHelloRead
	},
}

// readHello reads a whole ClientHello, however it is cut into records and packets, and leaves it pending.
func readHello(s *stream) hello {
	conn := &helloConn{Conn: s.conn, from: s}
	_ = tls.Server(conn, helloConfig).Handshake() // it always fails: at errHelloRead, or before there is a name
	return conn.hello
}
