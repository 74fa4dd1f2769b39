package fastpath

import (
	"net"
	"net/netip"
	"runtime"
	"sync"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/internal/workers"
)

// maxBusy bounds the packets that wait; a long one counts as several. The Handler's
// own limits, which are fair, are reached well before it.
const maxBusy = 16384

// waiter carries one packet that is answered outside the reader's batch.
type waiter struct {
	socket  *socket
	handler *Handler
	peer    peer
	step    Step
	weight  int64
	packet  Packet
	vector  unix.Iovec
	run     func() // serve, bound once
	query   [dns.MinMsgSize]byte
	reply   [dns.MinMsgSize]byte
}

var waiters sync.Pool

func (s *socket) answerLater(h *Handler, step Step, from *peer, p *Packet) {
	weight := int64(1 + len(p.Query)/dns.MinMsgSize)
	if h.busy.Add(weight) > maxBusy {
		h.busy.Add(-weight)
		h.lose(Busy)
		return
	}
	w, _ := waiters.Get().(*waiter)
	if w == nil {
		w = new(waiter)
		w.run = w.serve
	}
	w.socket, w.handler, w.peer, w.step, w.weight = s, h, *from, step, weight
	w.packet = Packet{Query: append(w.query[:0], p.Query...), Client: p.Client, Time: p.Time, Reply: w.reply[:0]}
	workers.Go(w.run)
}

func (w *waiter) serve() {
	if w.handler.finish(w.step, &w.packet, w) {
		w.socket.outbox.post(w)
	} else {
		w.free()
	}
}

func (w *waiter) LocalAddr() net.Addr { return w.socket.conn.LocalAddr() }

func (w *waiter) RemoteAddr() net.Addr {
	return net.UDPAddrFromAddrPort(netip.AddrPortFrom(w.packet.Client, w.peer.port()))
}

func (w *waiter) free() {
	w.handler.busy.Add(-w.weight)
	w.socket, w.handler, w.packet, w.vector = nil, nil, Packet{}, unix.Iovec{} // The pool must not keep an old policy and its lists alive.
	waiters.Put(w)
}

// outbox gathers the replies of waiters that finish together, to send them in one call.
type outbox struct {
	mu   sync.Mutex
	open *batch
}

type batch struct {
	waiters  []*waiter
	messages []message
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// post adds a reply to the open batch. Whoever opens one lets the goroutines
// that are ready add theirs, and then sends it. No reply waits for a timer.
func (o *outbox) post(w *waiter) {
	var m message
	w.peer.address(&m.header)
	m.carry(&w.vector, w.packet.Reply)
	o.mu.Lock()
	b, opener := o.open, o.open == nil
	if opener {
		b = batches.Get().(*batch)
		o.open = b
	}
	b.waiters, b.messages = append(b.waiters, w), append(b.messages, m)
	o.mu.Unlock()
	if !opener {
		return
	}
	runtime.Gosched()
	o.mu.Lock()
	o.open = nil
	o.mu.Unlock()
	_ = w.socket.raw.Control(func(fd uintptr) { sendAll(fd, b.messages, w.handler) }) // If it is closed, the clients try again.
	for _, sent := range b.waiters {
		sent.free()
	}
	b.waiters, b.messages = b.waiters[:0], b.messages[:0]
	batches.Put(b)
}
