package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// dialVia connects to a route's via proxy. The operator chose that, so its address is not screened.
func dialVia(ctx context.Context, route *verdict.Route) (*stream, *DialError) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, "tcp", route.Via.Host)
	if err != nil {
		return nil, viaError(err)
	}
	via := newStream(conn.(*net.TCPConn))
	if route.Via.Scheme == "https" {
		secured := tls.Client(conn, &tls.Config{ServerName: route.Via.Hostname()})
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, viaError(err)
		}
		via.conn = secured
	}
	return via, nil
}

func viaError(err error) *DialError {
	e := dialError(fmt.Errorf("the via proxy: %w", err))
	e.Hint = "The guard could not use its via proxy."
	return e
}

// dialTunnel has the via proxy connect to a route's host.
func dialTunnel(ctx context.Context, route *verdict.Route) (*stream, *DialError) {
	via, dialErr := dialVia(ctx, route)
	if dialErr != nil {
		return nil, dialErr
	}
	stop := context.AfterFunc(ctx, func() { _ = via.tcp.Close() })
	status, err := askForTunnel(via, route)
	if stop() && err == nil && status/100 == 2 {
		return via, nil
	}
	_ = via.tcp.Close()
	if err != nil {
		return nil, viaError(err)
	}
	answer := fmt.Sprintf("via proxy answered %d %s", status, http.StatusText(status))
	return nil, &DialError{Kind: Unavailable, Hint: "The guard's " + answer + ".", Err: fmt.Errorf("the %s", answer)}
}

func askForTunnel(via *stream, route *verdict.Route) (status int, err error) {
	request := fmt.Appendf(nil, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", route.HostPort())
	request = append(appendCredentials(request, route.Via), "\r\n"...)
	if _, err := via.conn.Write(request); err != nil {
		return 0, err
	}
	via.expectWithin(dialTimeout)
	head, err := readHead(via)
	if err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return 0, err
	}
	_ = response.Body.Close()
	via.consume(len(head))
	return response.StatusCode, nil
}

func appendCredentials(head []byte, via *url.URL) []byte {
	if via.User == nil {
		return head
	}
	password, _ := via.User.Password()
	head = append(head, "Proxy-Authorization: Basic "...)
	head = base64.StdEncoding.AppendEncode(head, []byte(via.User.Username()+":"+password))
	return append(head, "\r\n"...)
}
