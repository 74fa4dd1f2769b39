package fence

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Grace is how long a grant outlasts the TTL sent, since programs keep addresses longer than they should.
const Grace = 5 * time.Minute

// ttlRounding covers a TTL that is cut to whole seconds, and a caller's coarse clock.
const ttlRounding = 2 * time.Second

var errOutdated = errors.New("the policy changed while the answer was being made")

// Gate makes grants on behalf of one policy.
type Gate struct {
	fence  *Fence
	serial uint64
	judge  Judge
	slack  time.Duration
}

// Gate returns a gate for a new policy. It works at once, so that a reload
// loses no answer, but Apply is what puts the policy in force.
//
// The TTL sent for a held answer stops falling at minTTL, so grants are made
// that much longer: one of them then covers every reply from that answer.
func (f *Fence) Gate(judge Judge, minTTL time.Duration) *Gate {
	return &Gate{fence: f, serial: f.gates.Add(1), judge: judge, slack: minTTL + ttlRounding}
}

// answer is the last answer that was granted for a host. It is never changed once made.
type answer struct {
	addrs []netip.Addr
	ports verdict.Ports
	until moment
}

// Granted reports whether live grants already cover an answer with this TTL
// sent now. It does not block, allocate, or keep its arguments.
func (g *Gate) Granted(host verdict.Host, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) bool {
	last, ok := g.fence.answers.Load(host)
	return ok && last.until >= g.needed(ttl, now) && slices.Equal(last.addrs, addrs) && last.ports.Covers(ports)
}

func (g *Gate) needed(ttl time.Duration, now time.Time) moment {
	return moment(now.Sub(g.fence.epoch) + ttl + Grace)
}

// Grant opens ports at addrs, and returns once the kernel has them. It keeps its
// arguments. Calls that come while another is being written share the next write.
func (g *Gate) Grant(basis *Basis, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error {
	if len(addrs) == 0 {
		return nil
	}
	r := &request{answer: answer{addrs: addrs, ports: ports}, gate: g, basis: basis, needed: g.needed(ttl, now)}
	g.fence.queue.submit(r, g.fence.grantAll)
	return r.err
}

type request struct {
	answer
	gate   *Gate
	basis  *Basis
	needed moment
	err    error
}

func (f *Fence) grantAll(requests []*request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	changes := changes{}
	for _, r := range requests {
		if r.err = f.admit(r); r.err == nil {
			r.until, r.err = f.ledger.grant(r.basis, r.addrs, r.ports, r.needed, r.needed+moment(r.gate.slack), changes)
		}
	}
	f.grants.Store(int64(len(f.ledger.grants)))
	err := f.write(changes)
	for _, r := range requests {
		if r.err == nil {
			r.err = err
		}
		if r.err == nil {
			granted := r.answer
			f.answers.Store(r.basis.Host, &granted)
		}
	}
}

// admit has the policy in force judge the requests of an earlier one. An answer
// made just before a reload would otherwise reopen what the reload has taken back.
func (f *Fence) admit(r *request) error {
	if f.fault != nil {
		return f.fault
	}
	if f.current == nil || f.current.serial <= r.gate.serial {
		return nil
	}
	ruling := f.current.judge.rule(r.basis)
	for _, addr := range r.addrs {
		if !ruling.portsAt(addr).Covers(r.ports) {
			return errOutdated
		}
	}
	return nil
}

// queue gathers requests into batches. The first caller of a batch serves it,
// so a lone request waits for no other goroutine.
type queue struct {
	serving sync.Mutex

	mu   sync.Mutex
	next *batch
}

type batch struct {
	requests []*request
	done     chan struct{}
}

// submit returns once serve has been called with r among its requests.
func (q *queue) submit(r *request, serve func([]*request)) {
	q.mu.Lock()
	first := q.next == nil
	if first {
		q.next = &batch{done: make(chan struct{})}
	}
	b := q.next
	b.requests = append(b.requests, r)
	q.mu.Unlock()
	if !first {
		<-b.done
		return
	}

	defer close(b.done)
	q.serving.Lock()
	defer q.serving.Unlock()
	q.mu.Lock()
	q.next = nil
	q.mu.Unlock()
	serve(b.requests)
}
