// Package fastpath serves a CoreDNS listener's UDP port in batches. It opens
// sockets of its own beside CoreDNS's, has the kernel steer the port's traffic
// to them, and offers each packet to a Handler. It decides nothing. If its
// sockets close, CoreDNS's own take over.
package fastpath

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// Step is what is to become of a packet.
type Step uint8

// The steps.
const (
	Pass Step = iota // give it to the normal path
	Send             // send the reply
	Wait             // call Await, from a goroutine of its own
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
	dns.Handler           // the normal path
}

// Binding is a Handler in use by a Listener.
type Binding struct {
	handler Handler
	busy    atomic.Int64
}

// Busy reports whether packets are still with the Handler.
func (b *Binding) Busy() bool { return b.busy.Load() > 0 }
