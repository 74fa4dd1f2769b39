package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"time"
)

// listenFile opens a TCP listener for another process to serve.
func listenFile(addr netip.Addr, port uint16) (*os.File, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	return listener.(*net.TCPListener).File()
}

// fileListener is the other half of listenFile. It closes file.
func fileListener(file *os.File) (*net.TCPListener, error) {
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

const (
	// maxRelayed bounds the open connections of one listener. Further ones wait in its backlog.
	maxRelayed = 1024
	// acceptPause gives descriptors time to be freed.
	acceptPause = 50 * time.Millisecond
)

// relayToLoopback joins each connection of a listener from the other network namespace to the
// same port on this one's loopback.
func relayToLoopback(listener *net.TCPListener) {
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	slots := make(chan struct{}, maxRelayed)
	for {
		client, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer client.Close()
			server, err := dialLoopback(port)
			if err != nil {
				_ = client.SetLinger(0) // A reset is the nearest to a refusal that is left.
				return
			}
			defer server.Close()
			relay(client, server)
		}()
	}
}

// dialLoopback tries both families, since a server on "localhost" may have bound either.
func dialLoopback(port uint16) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback4, port)))
	if err != nil {
		return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback6, port)))
	}
	return conn, nil
}

func relay(a, b *net.TCPConn) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(a, b)
		_ = a.CloseWrite()
	}()
	_, _ = io.Copy(b, a)
	_ = b.CloseWrite()
	<-done
}
