package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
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
	// lastAccept is how long a listener is given for its backlog once the command has ended.
	lastAccept = 5 * time.Millisecond
	// lastWrite is how long a side may take to accept what the other sent before its reset.
	lastWrite = time.Second
)

// relays join each connection of listeners from the other network namespace to the same port on this one's loopback.
type relays struct {
	listeners []*net.TCPListener
	// commandListens says that the command is the server, and not the client.
	commandListens bool
	// running ends with the command.
	running context.Context
	end     context.CancelFunc
	// unsent counts the accepting goroutines and the open connections.
	unsent sync.WaitGroup
}

func (r *relays) start() {
	r.running, r.end = context.WithCancel(context.Background())
	for _, listener := range r.listeners {
		r.unsent.Go(func() { r.accept(listener) })
	}
}

// flush passes on what the command wrote before it ended, such as the page that ends a login, and closes the listeners.
func (r *relays) flush() {
	if r.end != nil {
		r.end()
	}
	for _, listener := range r.listeners {
		defer listener.Close()
		_ = listener.SetDeadline(time.Now())
	}
	sent := make(chan struct{})
	go func() {
		r.unsent.Wait()
		close(sent)
	}()
	select {
	case <-sent:
	case <-time.After(FlushTime):
	}
}

func (r *relays) accept(listener *net.TCPListener) {
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	slots := make(chan struct{}, maxRelayed)
	for flushing := false; ; {
		if flushing {
			_ = listener.SetDeadline(time.Now().Add(lastAccept))
		}
		client, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !flushing && !r.commandListens:
			flushing = true
		case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			slots <- struct{}{}
			r.unsent.Go(func() {
				r.relay(client, port)
				<-slots
			})
		}
	}
}

func (r *relays) relay(client *net.TCPConn, port uint16) {
	server, err := dialLoopback(port)
	if err != nil {
		_ = client.SetLinger(0) // A reset is the nearest to a refusal that is left.
		_ = client.Close()
		return
	}
	outside := server
	if r.commandListens {
		outside = client
	}
	// Once the command has ended, nobody reads what comes from outside, so its end is not waited for.
	defer context.AfterFunc(r.running, func() { _ = outside.CloseRead() })()
	join(client, server)
}

// join copies both ways and closes both. It passes an orderly end on as a half-close, and any other as a reset.
// Package proxy can do that too, but with its imports init would take over only after CoreDNS had been initialised.
func join(a, b *net.TCPConn) {
	var broken atomic.Bool
	var halves sync.WaitGroup
	for dst, src := range map[*net.TCPConn]*net.TCPConn{a: b, b: a} {
		defer dst.Close()
		halves.Go(func() {
			if _, err := io.Copy(dst, src); err != nil {
				// The other direction still delivers what has arrived, and then sees an end.
				broken.Store(true)
				_, _ = dst.SetLinger(0), src.SetLinger(0)
				_, _ = dst.CloseRead(), src.SetWriteDeadline(time.Now().Add(lastWrite))
			} else if !broken.Load() {
				_ = dst.CloseWrite()
			}
		})
	}
	halves.Wait()
}

// dialLoopback tries both families, since a server on "localhost" may have bound either.
func dialLoopback(port uint16) (*net.TCPConn, error) {
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback4, port)))
	if err != nil {
		return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopback6, port)))
	}
	return conn, nil
}
