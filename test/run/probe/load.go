//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// The benchmark's loads. Each takes HOST:PORT and a time in milliseconds, and prints a rate.
// A connection sends a real TLS hello, which is all of TLS that a proxy reads, and then one byte
// that tells the server what to do. So no cipher's cost hides the path's.

// dialer opens connections to one address.
type dialer struct {
	target, addr string
	hello        []byte
}

func newDialer(target string) (*dialer, error) {
	host, _, _ := net.SplitHostPort(target)
	d := &dialer{target: target}
	client, server := net.Pipe()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: host}).Handshake() }()
	hello := make([]byte, 16<<10)
	n, err := server.Read(hello)
	d.hello = hello[:n]
	if err != nil {
		return nil, err
	}
	if os.Getenv("PROBE_PROXY") != "" {
		return d, d.awaitProxy()
	}
	addr, err := net.ResolveTCPAddr("tcp4", target)
	d.addr = addr.String()
	return d, err
}

// dial goes through an HTTP proxy, if PROBE_PROXY names the variable that holds its URL.
func (d *dialer) dial(order byte) (conn net.Conn, err error) {
	if d.addr != "" {
		conn, err = (&net.Dialer{KeepAlive: -1}).Dial("tcp", d.addr)
	} else {
		conn, err = d.tunnel()
	}
	if err == nil {
		_, err = conn.Write(append(bytes.Clone(d.hello), order))
	}
	return conn, err
}

// awaitProxy allows for sandbox-runtime, which may start its command before its proxy listens.
func (d *dialer) awaitProxy() error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		conn, err := d.tunnel()
		if err == nil {
			return conn.Close()
		}
		if time.Since(start) > timeout {
			return err
		}
	}
}

func (d *dialer) tunnel() (net.Conn, error) {
	proxy, err := url.Parse(os.Getenv(os.Getenv("PROBE_PROXY")))
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).Dial("tcp", "127.0.0.1:"+proxy.Port())
	if err != nil {
		return nil, err
	}
	password, _ := proxy.User.Password()
	credentials := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
	_, _ = fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\nProxy-Authorization: Basic %s\r\n\r\n", d.target, credentials)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // The body is the tunnel.
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy said %s", response.Status)
	}
	return conn, err
}

func pull(args []string) error { return stream(args, 'd', net.Conn.Read) }
func push(args []string) error { return stream(args, 'u', net.Conn.Write) }

// stream prints the megabytes a second of one connection.
func stream(args []string, order byte, move func(net.Conn, []byte) (int, error)) error {
	d, err := newDialer(args[0])
	if err != nil {
		return err
	}
	conn, err := d.dial(order)
	if err != nil {
		return err
	}
	defer conn.Close()
	buffer, total, start := make([]byte, 256<<10), 0, time.Now()
	for time.Since(start) < time.Duration(number(args[1]))*time.Millisecond {
		n, err := move(conn, buffer)
		if total += n; err != nil {
			return err
		}
	}
	fmt.Println(float64(total) / 1e6 / time.Since(start).Seconds())
	return nil
}

// churn prints the connections a second of so many clients. Each connection waits for one byte in reply.
func churn(args []string) error {
	d, err := newDialer(args[0])
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(number(args[1]))*time.Millisecond)
	defer cancel()
	var clients errgroup.Group
	var total atomic.Int64
	start := time.Now()
	for range number(args[2]) {
		clients.Go(func() error {
			for reply := make([]byte, 1); ctx.Err() == nil; total.Add(1) {
				conn, err := d.dial('e')
				if err != nil {
					return err
				}
				_, err = io.ReadFull(conn, reply)
				if _ = conn.Close(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = clients.Wait()
	fmt.Println(float64(total.Load()) / time.Since(start).Seconds())
	return err
}
