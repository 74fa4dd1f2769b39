// Package quota keeps one client from using up what all clients share.
package quota

import (
	"net/netip"
	"sync"
)

// Quota shares a number of slots among clients. A client gets one only while it
// has fewer than are free, so it never has more than half of what the others
// leave, and a client with none gets one for as long as any is free.
type Quota struct {
	mu    sync.Mutex
	free  int
	taken map[netip.Addr]int
}

// New returns a Quota of so many slots.
func New(slots int) *Quota { return &Quota{free: slots, taken: map[netip.Addr]int{}} }

// Take takes a slot for client, if it may have one.
func (q *Quota) Take(client netip.Addr) bool { return q.TakeN(client, 1) }

// TakeN takes n slots for client, or none. A slot may stand for a byte.
func (q *Quota) TakeN(client netip.Addr, n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.taken[client]+n > q.free {
		return false
	}
	q.taken[client] += n
	q.free -= n
	return true
}

// Return gives back a slot that Take gave.
func (q *Quota) Return(client netip.Addr) { q.ReturnN(client, 1) }

// ReturnN gives back n slots.
func (q *Quota) ReturnN(client netip.Addr, n int) {
	if n == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.free += n
	if left := q.taken[client] - n; left > 0 {
		q.taken[client] = left
	} else {
		delete(q.taken, client)
	}
}

// Peek returns how many slots are free, and whether client could take one.
func (q *Quota) Peek(client netip.Addr) (free int, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.free, q.taken[client] < q.free
}
