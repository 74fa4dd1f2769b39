package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// The benchmark's hosts do no cryptography and copy no bulk data, so that the load costs less than the proxy.
const (
	shortHost, shortAddr = "short.example", "93.184.216.50" // answers a hello with 1 KiB, and closes
	bulkHost, bulkAddr   = "bulk.example", "93.184.216.51"  // answers a hello with bytes that never end
	idleHost, idleAddr   = "idle.example", "93.184.216.52"  // answers a hello, and waits
	answerSize           = 1024
)

func serveLoad(tb testing.TB, w *sites.World) {
	w.SetRecords(tb, fmt.Sprintf("%s. 3600 A %s\n%s. 3600 A %s\n%s. 3600 A %s", shortHost, shortAddr, bulkHost, bulkAddr, idleHost, idleAddr))
	answer := bytes.Repeat([]byte("x"), answerSize)
	response := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", answerSize, answer)
	bulk := rig.WriteFile(tb, tb.TempDir(), "bulk", strings.Repeat("x", 8<<20))
	scratch := make([]byte, 64<<10) // shared, since nobody looks at it
	w.Handle(tb, shortAddr+":443", func(conn *net.TCPConn) {
		_, _ = conn.Read(scratch)
		_, _ = conn.Write(answer)
	})
	w.Handle(tb, idleAddr+":443", func(conn *net.TCPConn) {
		_, _ = conn.Read(scratch)
		_, _ = conn.Write(answer)
		_, _ = conn.Read(scratch)
	})
	w.Handle(tb, shortAddr+":80", func(conn *net.TCPConn) {
		for _, err := conn.Read(scratch); err == nil; _, err = conn.Read(scratch) {
			_, _ = conn.Write(response)
		}
	})
	w.Handle(tb, bulkAddr+":443", func(conn *net.TCPConn) {
		file, err := os.Open(bulk)
		defer func() { _ = file.Close() }()
		_, _ = conn.Read(scratch)
		for err == nil {
			_, _ = file.Seek(0, io.SeekStart)
			_, err = conn.ReadFrom(file)
		}
	})
}

// clientHello returns what crypto/tls sends first, which has a post-quantum key share.
func clientHello(host string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: host, InsecureSkipVerify: true}).Handshake() }()
	hello := make([]byte, 16<<10)
	n, _ := far.Read(hello)
	return hello[:n]
}

// entry is where a load sends its connections.
type entry struct {
	addr     string
	explicit bool // it is an HTTP proxy
	from     netip.AddrPort
}

func (e entry) dial() (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialTCP(context.Background(), "tcp", e.from, netip.MustParseAddrPort(e.addr))
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(rig.Patience))
	}
	return conn, err
}

// greet connects to a host, sends its hello and reads the first KiB of the answer.
func (e entry) greet(host string, hello, buf []byte) (*net.TCPConn, error) {
	conn, err := e.dial()
	if err != nil {
		return nil, err
	}
	if e.explicit {
		_, _ = io.WriteString(conn, "CONNECT "+host+":443 HTTP/1.1\r\nHost: "+host+":443\r\n\r\n")
		if n, _ := conn.Read(buf); !bytes.HasPrefix(buf[:n], []byte("HTTP/1.1 200")) {
			return nil, errors.Join(fmt.Errorf("CONNECT got %q", buf[:n]), conn.Close())
		}
	}
	_, _ = conn.Write(hello)
	if _, err := io.ReadFull(conn, buf[:answerSize]); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// load is one client's work until a time. It returns how much it got done.
type load func(e entry, until time.Time) (float64, error)

func connections(e entry, until time.Time) (n float64, err error) {
	hello, buf := clientHello(shortHost), make([]byte, answerSize)
	for ; time.Now().Before(until); n++ {
		conn, err := e.greet(shortHost, hello, buf)
		if err != nil {
			return n, err
		}
		_, err = conn.Read(buf)
		if _ = conn.Close(); !errors.Is(err, io.EOF) {
			return n, fmt.Errorf("want the end of the connection: %w", err)
		}
	}
	return n, nil
}

func megabytes(e entry, until time.Time) (mb float64, err error) {
	buf := make([]byte, 1<<20)
	conn, err := e.greet(bulkHost, clientHello(bulkHost), buf)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	raw, _ := conn.SyscallConn()
	for n := 0; time.Now().Before(until); mb += float64(n) / 1e6 {
		waitErr := raw.Read(func(fd uintptr) bool {
			n, _, err = unix.Recvfrom(int(fd), buf, unix.MSG_TRUNC) // which drops the bytes uncopied
			return !errors.Is(err, unix.EAGAIN)
		})
		if n <= 0 {
			return mb, errors.Join(io.ErrUnexpectedEOF, err, waitErr)
		}
	}
	return mb, nil
}

func requests(e entry, until time.Time) (n float64, err error) {
	conn, err := e.dial()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	target := "/a/page?q=1"
	if e.explicit {
		target = "http://" + shortHost + target
	}
	request := []byte("GET " + target + " HTTP/1.1\r\nHost: " + shortHost + "\r\nUser-Agent: load/1.0\r\nAccept: */*\r\nAccept-Encoding: gzip\r\n\r\n")
	for buf := make([]byte, 4096); time.Now().Before(until); n++ {
		_, _ = conn.Write(request)
		for got := buf[:0]; ; {
			more, err := conn.Read(buf[len(got):])
			if got = buf[:len(got)+more]; err != nil || !bytes.HasPrefix(got, []byte("HTTP/1.1 200")) {
				return n, errors.Join(fmt.Errorf("got %q", got), err)
			}
			if _, body, _ := bytes.Cut(got, []byte("\r\n\r\n")); len(body) == answerSize {
				break
			}
		}
	}
	return n, nil
}
