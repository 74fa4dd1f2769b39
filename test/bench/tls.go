//go:build linux

package main

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// Files in the lab, as a server names them from its working directory.
const certFile, keyFile = "../cert.pem", "../key.pem"

func (l *lab) makeCertificate() error {
	cmd := exec.Command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=bench.example")
	cmd.Dir = l.dir
	return cmd.Run()
}

// polledConn is a socket outside Go's poller. Once flags is set, a read does not wait.
type polledConn struct {
	net.Conn // for the methods that nothing calls
	fd       int
	flags    int
}

func (c *polledConn) Write(b []byte) (int, error) { return unix.Write(c.fd, b) }

func (c *polledConn) Read(b []byte) (int, error) {
	n, _, err := unix.Recvfrom(c.fd, b, c.flags)
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return 0, os.ErrDeadlineExceeded // The one error after which TLS reads on.
	case n <= 0:
		return 0, io.EOF
	default:
		return n, nil
	}
}

// dial returns a connection to the server. It leaves its errors for the first read to find.
func dial(overTLS bool) (conn io.ReadWriter, fd int) {
	fd, _ = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	socket := &polledConn{fd: fd}
	defer func() { socket.flags = unix.MSG_DONTWAIT }()
	if !overTLS {
		_ = unix.Connect(fd, sockaddr(serverAddr))
		return socket, fd
	}
	_ = unix.Connect(fd, sockaddr(tlsAddr))
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	secure := tls.Client(socket, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // The server is the lab's own.
	_ = secure.Handshake()
	return secure, fd
}
