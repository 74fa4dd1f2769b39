// Package fastpath serves DNS on sockets that outlive reloads: UDP in batches, and
// TCP and TLS within bounds. It offers each query to a Handler as bytes, and unpacks
// only those that the Handler passes on. It decides nothing.
package fastpath

import (
	"crypto/tls"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// maxQuery is several times the largest question with padding. A longer query is cut
// short over UDP, and ends its connection over TCP.
const maxQuery = 4096

// Step is what is to become of a packet.
type Step uint8

// The steps.
const (
	Pass Step = iota // give it to the normal path
	Send             // send the reply
	Wait             // offer it again with MayWait set
	Drop
)

// Packet is one query, and then its reply.
type Packet struct {
	Query   []byte
	Client  netip.Addr
	Time    time.Time // when it was read
	Stream  bool      // it came over TCP or TLS
	MayWait bool      // waiting holds up no other query

	Reply []byte // empty, with room for the usual reply
	Type  uint16 // of the question, set with Reply
	DO    bool   // likewise
}

// Loss is why a packet got no reply.
type Loss string

// The causes of loss.
const (
	Busy       Loss = "busy"        // too many queries were waiting, or too many replies unread
	SendFailed Loss = "send_failed" // the kernel would not take the reply
	Unanswered Loss = "unanswered"  // Fast said Drop
)

// Handler is the server behind a Listener. It must not be changed once in use.
type Handler struct {
	// Fast answers from bytes, and keeps none of the packet's memory. If it is nil, Normal gets every query.
	Fast   func(*Packet) Step
	Normal dns.Handler
	// Lost, if it is set, hears of each query that gets no reply.
	Lost func(Loss)

	TLS      *tls.Config // nil for plain TCP
	Timeouts Timeouts

	busy atomic.Int64
}

// Timeouts say when a connection ends.
type Timeouts struct {
	First, Idle, Write time.Duration // for its first query, a later one, and a reply
	Queries            int           // after so many; none if not positive
}

// DefaultTimeouts are CoreDNS's.
var DefaultTimeouts = Timeouts{First: 3 * time.Second, Idle: 10 * time.Second, Write: 5 * time.Second}

// Busy reports whether queries are still with the Handler.
func (h *Handler) Busy() bool { return h.busy.Load() > 0 }

func (h *Handler) release() { h.busy.Add(-1) }

func (h *Handler) lose(why Loss) {
	if h.Lost != nil {
		h.Lost(why)
	}
}

// offer gives a packet to the fast path.
func (h *Handler) offer(p *Packet) Step {
	if h.Fast == nil {
		return Pass
	}
	step := h.Fast(p)
	if step == Drop {
		h.lose(Unanswered)
	}
	return step
}

// finish answers a packet for which offer said Wait or Pass, and reports whether there is a reply.
func (h *Handler) finish(step Step, p *Packet, via route) bool {
	if step == Wait {
		p.MayWait = true
		step = h.offer(p)
	}
	if step != Pass {
		return step == Send
	}
	w := &writer{route: via, reply: p.Reply[:0]}
	serveMessage(h.Normal, w, p.Query)
	p.Reply = w.reply
	return len(p.Reply) > 0
}
