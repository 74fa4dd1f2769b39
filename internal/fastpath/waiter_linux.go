package fastpath

import (
	"runtime"
	"sync"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/workers"
)

// maxBusy bounds the packets that wait. The Handler's own limits, which are fair, bite well before it.
const maxBusy = 16384

// waiter carries one packet through a wait.
type waiter struct {
	parcel
	listener *udpListener
	binding  *Binding
	packet   Packet
	run      func() // serve, bound once
	query    [queryRoom]byte
	reply    [dns.MinMsgSize]byte
}

var waiters sync.Pool

func (r *reader) wait(route *route, p *Packet) {
	if r.binding.busy.Add(1) > maxBusy {
		r.binding.release()
		return
	}
	w, _ := waiters.Get().(*waiter)
	if w == nil {
		w = new(waiter)
		w.run = w.serve
	}
	w.listener, w.binding, w.socket, w.route = r.listener, r.binding, r.socket, *route
	w.packet = Packet{Query: append(w.query[:0], p.Query...), Client: p.Client, Time: p.Time, Reply: w.reply[:0]}
	workers.Go(w.run)
}

func (w *waiter) serve() {
	switch w.binding.handler.Await(&w.packet) {
	case Send:
		w.socket.outbox.post(w)
		return
	case Pass:
		w.listener.passed.push(w.socket, &w.route, w.packet.Query)
	}
	w.finish()
}

func (w *waiter) finish() {
	w.binding.release()
	w.listener, w.binding = nil, nil // The pool must not keep an old policy and its lists alive.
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
	w.pack(w.packet.Reply)
	o.mu.Lock()
	b, opener := o.open, o.open == nil
	if opener {
		b = batches.Get().(*batch)
		o.open = b
	}
	b.waiters, b.messages = append(b.waiters, w), append(b.messages, w.message[0])
	o.mu.Unlock()
	if !opener {
		return
	}
	runtime.Gosched()
	o.mu.Lock()
	o.open = nil
	o.mu.Unlock()
	_ = w.socket.send(b.messages) // The socket is closed: the askers will try again.
	for _, sent := range b.waiters {
		sent.finish()
	}
	b.waiters, b.messages = b.waiters[:0], b.messages[:0]
	batches.Put(b)
}
