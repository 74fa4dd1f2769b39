package fence

import (
	"net/netip"
	"sync"
)

// queue gathers addresses into batches. The first caller of a batch serves it,
// so a lone caller waits for no other goroutine.
type queue struct {
	serving sync.Mutex

	mu   sync.Mutex
	next *batch
}

type batch struct {
	addrs []netip.Addr
	err   error
	done  chan struct{}
}

// submit returns the result of a call of serve that had addrs among its addresses.
func (q *queue) submit(addrs []netip.Addr, serve func([]netip.Addr) error) error {
	q.mu.Lock()
	first := q.next == nil
	if first {
		q.next = &batch{done: make(chan struct{})}
	}
	b := q.next
	b.addrs = append(b.addrs, addrs...)
	q.mu.Unlock()
	if !first {
		<-b.done
		return b.err
	}

	defer close(b.done)
	q.serving.Lock()
	defer q.serving.Unlock()
	q.mu.Lock()
	q.next = nil
	q.mu.Unlock()
	b.err = serve(b.addrs)
	return b.err
}
