// Package fence makes the guard's answers the only way out of its network
// namespace. It owns one nftables table, which rejects every new connection
// but those to an address and port that the guard has given out.
//
// The ledger is the truth and the table its copy: when the table is changed by
// someone else, or a write to it fails, it is built again from the ledger.
package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TableName is the name of the fence's table, in the inet family.
const TableName = "dnsguard"

// MaxLiterals bounds the ranges of ports in all of Rules.Literals. They go to the kernel
// in one transaction, which must fit the socket buffer that a rootless container gets.
const MaxLiterals = 5000

// Rules is what the fence lets through without a grant.
type Rules struct {
	// Listeners is where the guard answers plain DNS. An unspecified address
	// stands for every address of both families.
	Listeners []netip.AddrPort
	Literals  []Literal // no two may share an address
}

// Literal is a span of addresses that may be dialled without asking.
type Literal struct {
	First, Last netip.Addr
	Ports       verdict.Ports
}

// Attempt is a connection that the fence rejected. The port of To is 0 for
// protocols other than TCP and UDP.
type Attempt struct {
	From netip.Addr
	To   netip.AddrPort
}

// Observer hears what the fence does. It must not block or call the fence.
type Observer interface {
	// Blocked reports one rejected connection.
	Blocked(Attempt)
	// BlockedUnseen reports n more, which came too fast to be reported one by one.
	BlockedUnseen(n uint64)
	// Wrote reports that a batch of grants goes to the kernel.
	Wrote()
	// Repaired reports that the table was built again, and why. If that failed, err says how.
	Repaired(cause, err error)
}

// Stats is the fence's state.
type Stats struct {
	Standing bool // the table is in the kernel
	Grants   int  // pairs of host and address
}

var errClosed = errors.New("the fence is shut down")

// Fence is the fence of this process's network namespace. There can be only one.
type Fence struct {
	observer Observer
	epoch    time.Time
	answers  *xsync.MapOf[verdict.Host, *answer] // read without a lock, written under mu
	queue    queue
	stop     chan struct{}
	keeper   sync.WaitGroup

	gates    atomic.Uint64
	standing atomic.Bool
	grants   atomic.Int64

	mu      sync.Mutex
	kernel  kernel
	ledger  ledger
	relay   relay
	layout  layout
	current *Gate // nil until the first Apply
	fault   error // why no grant can be made now
}

// Open takes charge of the namespace's fence, or says what keeps it from doing
// so. The table is left as it is until Apply.
func Open(observer Observer) (*Fence, error) {
	k, err := openKernel(observer)
	if err != nil {
		return nil, err
	}
	return newFence(k, observer), nil
}

func newFence(k kernel, observer Observer) *Fence {
	f := &Fence{
		observer: observer,
		epoch:    time.Now(),
		answers:  xsync.NewMapOf[verdict.Host, *answer](),
		stop:     make(chan struct{}),
		kernel:   k,
		ledger:   newLedger(),
	}
	f.keeper.Go(f.keep)
	return f
}

// Apply puts rules and gate's policy in force, and takes back the grants which
// that policy would not give. The first call replaces whatever table an earlier
// guard left, and keeps those of its grants that the policy still gives.
// After an error the fence goes on trying by itself.
func (f *Fence) Apply(rules Rules, gate *Gate) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(f.fault, errClosed) {
		return errClosed
	}
	first := f.current == nil
	f.current = gate
	f.layout = layout{Rules: rules, redirects: f.relay.redirects(rules.Listeners)}
	if first {
		now := f.now() // taken first, so that a slow read makes no grant last longer
		f.ledger.inherit(f.kernel.elements(), now)
	}
	changes := f.review()
	if first || f.fault != nil {
		return f.rebuild()
	}
	if err := f.kernel.setRules(f.layout); err != nil {
		return f.repair(err)
	}
	return f.write(changes)
}

// Review takes back the grants that the policy in force no longer gives.
func (f *Fence) Review() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current == nil {
		return nil
	}
	changes := f.review()
	if f.fault != nil {
		return f.fault
	}
	return f.write(changes)
}

func (f *Fence) review() changes {
	f.answers.Clear()
	changes := f.ledger.review(f.current.judge)
	f.grants.Store(int64(len(f.ledger.grants)))
	return changes
}

// write brings the table up to date with changes that the ledger already holds.
func (f *Fence) write(c changes) error {
	if len(c) == 0 || f.current == nil {
		return nil
	}
	f.observer.Wrote()
	if err := f.kernel.write(c.elements(f.now())); err != nil {
		return f.repair(err)
	}
	return nil
}

// Stats may be called at any time, and does not block.
func (f *Fence) Stats() Stats {
	return Stats{f.standing.Load(), int(f.grants.Load())}
}

// Close lets go of the fence. The table stays, so the namespace stays closed.
func (f *Fence) Close() { _ = f.shutDown(func() error { return nil }) }

// Remove takes the table away and lets go of the fence.
func (f *Fence) Remove() error {
	return f.shutDown(func() error {
		if _, err := f.kernel.remove(); err != nil {
			return fmt.Errorf("removing the fence: %w", err)
		}
		return nil
	})
}

func (f *Fence) shutDown(lastStep func() error) error {
	f.mu.Lock()
	if errors.Is(f.fault, errClosed) {
		f.mu.Unlock()
		return nil
	}
	f.fail(errClosed)
	err := lastStep()
	f.mu.Unlock()

	close(f.stop)
	f.keeper.Wait()
	f.relay.close()
	f.kernel.close()
	return err
}

// RemoveLeftover takes away the table that a guard left, and reports whether
// there was one. It refuses while that guard runs, which would put it back.
func RemoveLeftover() (found bool, err error) {
	k, err := openKernel(deaf{})
	if err != nil {
		return false, err
	}
	defer k.close()
	return k.remove()
}

type deaf struct{}

func (deaf) Blocked(Attempt)       {}
func (deaf) BlockedUnseen(uint64)  {}
func (deaf) Wrote()                {}
func (deaf) Repaired(error, error) {}

func (f *Fence) now() moment { return moment(time.Since(f.epoch)) }
