package fastpath

import (
	"runtime"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const (
	batchSize = 64
	// queryRoom is what CoreDNS's own socket reads of a packet, so that both cut a long one alike.
	queryRoom = dns.MinMsgSize
	replyRoom = 1232
)

// reader is the loop of one socket, with all the memory that it needs.
type reader struct {
	answering
	listener *udpListener
	socket   *socket
	packet   Packet

	in, out         [batchSize]message
	inVecs, outVecs [batchSize]unix.Iovec
	routes          [batchSize]route
	queries         [batchSize][queryRoom]byte
	replies         [batchSize][replyRoom]byte
}

func newReader(l *udpListener, s *socket) *reader {
	r := &reader{listener: l, socket: s}
	for i := range r.in {
		r.in[i].carry(&r.inVecs[i], r.queries[i][:])
		r.routes[i].receiveInto(&r.in[i].header, s.wildcard)
	}
	return r
}

// run serves until the socket's deadline is set, and then what is still queued.
func (r *reader) run() {
	// Returning now and then lets Read notice the deadline under a flood that never pauses.
	const batchesPerRead = 256
	drain := func(fd uintptr) (again bool) {
		for range batchesPerRead {
			switch n, errno := transfer(unix.SYS_RECVMMSG, fd, r.in[:]); errno {
			case unix.EAGAIN:
				return false
			case 0:
				r.serve(fd, n)
			}
		}
		return true
	}
	for {
		if r.socket.raw.Read(drain) != nil {
			_ = r.socket.raw.Control(func(fd uintptr) { drain(fd) })
			return
		}
	}
}

func (r *reader) serve(fd uintptr, n int) {
	r.take(&r.listener.binder)
	p, replies, handedOn := &r.packet, 0, false
	p.Time = time.Now()
	for i := range n {
		route := &r.routes[i]
		route.received(&r.in[i].header)
		p.Query, p.Client, p.Reply = r.queries[i][:r.in[i].size], route.client(), r.replies[i][:0]
		switch r.answerer.Answer(p) {
		case Send:
			route.address(&r.out[replies].header)
			r.out[replies].carry(&r.outVecs[replies], p.Reply)
			replies++
		case Wait:
			r.wait(route, p)
			handedOn = true
		case Pass:
			r.listener.passed.push(r.socket, route, p.Query)
			handedOn = true
		}
	}
	sendAll(fd, r.out[:replies])
	r.binding.release()
	for i := range n {
		r.routes[i].receiveInto(&r.in[i].header, r.socket.wildcard)
	}
	if handedOn {
		runtime.Gosched() // On one core, they would otherwise stand still until this loop is preempted.
	}
}
