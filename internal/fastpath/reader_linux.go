package fastpath

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	batchSize = 64
	replyRoom = 1232
	// cacheLine staggers the queries of a batch. A page apart, they would all compete for one set of the processor's cache.
	cacheLine = 64
)

// reader is the loop of one socket, with all the memory that it needs.
type reader struct {
	listener *Listener
	socket   *socket
	packet   Packet

	in, out         [batchSize]message
	inVecs, outVecs [batchSize]unix.Iovec
	peers           [batchSize]peer
	queries         [batchSize][maxQuery + cacheLine]byte
	replies         [batchSize][replyRoom]byte
}

func (s *socket) serve(l *Listener) {
	r := &reader{listener: l, socket: s}
	for i := range r.in {
		r.in[i].carry(&r.inVecs[i], r.queries[i][:maxQuery])
		r.peers[i].receiveInto(&r.in[i].header, s.wildcard)
	}
	r.run()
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
	h := r.listener.acquire()
	p, replies, deferred := &r.packet, 0, false
	p.Time = time.Now()
	for i := range n {
		from := &r.peers[i]
		from.received(&r.in[i].header)
		p.Query, p.Client, p.Reply = r.queries[i][:r.in[i].size], from.client(), r.replies[i][:0]
		switch step := h.offer(p); step {
		case Send:
			from.address(&r.out[replies].header)
			r.out[replies].carry(&r.outVecs[replies], p.Reply)
			replies++
		case Wait, Pass:
			r.socket.answerLater(h, step, from, p)
			deferred = true
		}
	}
	sendAll(fd, r.out[:replies], h)
	h.release()
	for i := range n {
		r.peers[i].receiveInto(&r.in[i].header, r.socket.wildcard)
	}
	if deferred {
		runtime.Gosched() // On one core, they would otherwise stand still until this loop is preempted.
	}
}
