// Package fastpath serves a CoreDNS listener's port: UDP in batches, and TCP within
// bounds. It opens sockets of its own beside CoreDNS's, has the kernel steer the
// port's traffic to them, and offers each packet to a Handler. It decides nothing.
// If its sockets close, CoreDNS's own take over.
package fastpath

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// Protocol is UDP or TCP, as CoreDNS's metrics name them.
type Protocol string

// The protocols.
const (
	UDP Protocol = "udp"
	TCP Protocol = "tcp"
)

// Step is what is to become of a packet.
type Step uint8

// The steps.
const (
	Pass Step = iota // give it to the normal path
	Send             // send the reply
	Wait             // call Await, where it holds up no other asker
	Drop
)

// Packet is one query, and then its reply.
type Packet struct {
	Query  []byte
	Client netip.Addr
	Time   time.Time // when it was read
	Reply  []byte    // empty, with room for the usual reply
}

// Answerer answers one packet at a time without waiting, and keeps none of its memory.
type Answerer interface {
	Answer(p *Packet) Step
}

// Handler is the server behind a Listener.
type Handler interface {
	NewAnswerer() Answerer
	Await(p *Packet) Step // Answer, with leave to wait
	Timeouts() Timeouts
	dns.Handler // the normal path
}

// Timeouts say when a TCP connection ends.
type Timeouts struct {
	First, Idle, Write time.Duration // for its first query, a later one, and a reply
	Queries            int           // after so many; none if not positive
}

// Listener is the fast path of one address and protocol. It outlives reloads, so that no query is lost in one.
type Listener interface {
	// Use gives all further packets to h.
	Use(h Handler) *Binding
	// Yield leaves new queries to CoreDNS's own socket. Replies still go out until Close.
	Yield()
	// Close follows Yield. It gives the normal path up to patience for its last packets.
	Close(patience time.Duration)
}

// Binding is a Handler in use by a Listener.
type Binding struct {
	handler Handler
	busy    atomic.Int64
}

// Busy reports whether packets are still with the Handler.
func (b *Binding) Busy() bool { return b.busy.Load() > 0 }

func (b *Binding) release() { b.busy.Add(-1) }

// binder holds a Listener's binding in use.
type binder struct{ binding atomic.Pointer[Binding] }

func (l *binder) Use(h Handler) *Binding {
	b := &Binding{handler: h}
	l.binding.Store(b)
	return b
}

// acquire returns the binding in use, which stays Busy until release.
func (l *binder) acquire() *Binding {
	for {
		b := l.binding.Load()
		if b.busy.Add(1); l.binding.Load() == b {
			return b
		}
		b.release()
	}
}

// ServeDNS is the normal path.
func (l *binder) ServeDNS(w dns.ResponseWriter, r *dns.Msg) {
	b := l.acquire()
	defer b.release()
	b.handler.ServeDNS(w, r)
}

// answering is one goroutine's Answerer, and the binding that it came from.
type answering struct {
	binding  *Binding
	answerer Answerer
}

// take acquires the binding in use, and has an Answerer of it ready.
func (a *answering) take(l *binder) {
	if b := l.acquire(); b != a.binding {
		a.binding, a.answerer = b, b.handler.NewAnswerer()
	}
}
