// Package fence makes the guard the only way out of its network namespace. It
// owns one nftables table, which redirects DNS and web connections to the guard
// and rejects every other new connection that no grant or rule allows.
//
// The table is a copy of a grants.Table. When another program changes it, or a
// write to it fails, it is built again from there.
package fence

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TableName is the name of the fence's table, in the inet family.
const TableName = "dnsguard"

// MaxLiterals bounds the ranges of ports in all of Rules.Literals. They go to the kernel
// in one transaction, which must fit the socket buffer that a rootless container gets.
const MaxLiterals = 5000

// Rules is all of the fence but the grants. In a listener, an unspecified
// address stands for every address of both families.
type Rules struct {
	Listeners []netip.AddrPort // where the guard answers plain DNS
	Open      []netip.AddrPort // TCP that passes as it is: the guard's HTTP proxy, and allow_metadata
	Literals  []Span           // what may be dialled without asking
	// Proxied is where the name in a connection decides, unless Literals covers it. TCP is
	// redirected to the one of Proxies in its family; UDP, and a family without one, are rejected.
	Proxied []Span
	Proxies []netip.AddrPort
}

// Span is some ports of a run of addresses. The spans of a list are sorted and share no address.
type Span struct {
	First, Last netip.Addr
	Ports       verdict.Ports
}

// Attempt is a connection that the fence rejected. The port of To is 0 for
// protocols other than TCP and UDP.
type Attempt struct {
	From netip.Addr
	To   netip.AddrPort
	TCP  bool
}

// Exempt is whose sockets the fence lets through: the guard's.
type Exempt struct {
	UID uint32
	GID uint32 // if not 0, the user is exempt only with this group
}

// String names the user, and the group if that counts.
func (e Exempt) String() string {
	if e.GID != 0 {
		return fmt.Sprintf("user %d with group %d", e.UID, e.GID)
	}
	return fmt.Sprint("user ", e.UID)
}

// Observer is told what the fence does. It must not block or call the fence.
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

var errClosed = errors.New("the fence is shut down")

// Fence is the fence of this process's network namespace. There can be only one.
type Fence struct {
	grants   *grants.Table
	observer Observer
	exempt   Exempt
	queue    queue
	stop     chan struct{}
	keeper   sync.WaitGroup
	failed   atomic.Bool // fault is not nil

	mu        sync.Mutex
	kernel    kernel
	installed installed // nil until the first Apply
	relay     relay
	layout    layout
	fault     error // why the kernel cannot follow the grants now
}

// Open takes charge of the namespace's fence, or says what keeps it from doing so.
// It adds the grants of an earlier guard's table to table, which the caller must
// review before Apply. Until then the kernel's table is left as it is.
func Open(table *grants.Table, observer Observer) (*Fence, error) {
	k, err := openKernel(observer)
	if err != nil {
		return nil, err
	}
	exempt, err := k.exemptSelf()
	if err != nil {
		k.close()
		return nil, err
	}
	now := time.Now() // taken first, so that a slow read makes no grant last longer
	inherit(table, k.elements(), now)
	return newFence(k, exempt, table, observer), nil
}

func newFence(k kernel, exempt Exempt, table *grants.Table, observer Observer) *Fence {
	f := &Fence{grants: table, observer: observer, exempt: exempt, stop: make(chan struct{}), kernel: k}
	f.keeper.Go(f.keep)
	return f
}

// Apply puts rules in force. The first call replaces whatever table an earlier guard
// left, and makes the fence the mirror of its grants. After an error the fence goes on trying by itself.
func (f *Fence) Apply(rules Rules) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(f.fault, errClosed) {
		return errClosed
	}
	old := f.layout
	f.layout = layout{Rules: rules, exempt: f.exempt, redirects: f.relay.redirects(rules.Listeners)}
	f.grants.SetMirror(f)
	switch {
	case f.installed == nil || f.fault != nil || !reflect.DeepEqual(old.Proxied, rules.Proxied):
		return f.rebuild()
	case reflect.DeepEqual(old, f.layout):
		return nil
	}
	if err := f.kernel.setRules(f.layout); err != nil {
		return f.repair(err)
	}
	return nil
}

// Active reports whether the kernel follows the grants, once Apply has been called. It does not block.
func (f *Fence) Active() bool { return !f.failed.Load() }

// Exempt returns whom the fence lets through.
func (f *Fence) Exempt() Exempt { return f.exempt }

// Close lets go of the fence. The table stays, so the namespace stays closed, and no grant can be added.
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
	f.setFault(errClosed)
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
	k, err := openKernel(nopObserver{})
	if err != nil {
		return false, err
	}
	defer k.close()
	return k.remove()
}

type nopObserver struct{}

func (nopObserver) Blocked(Attempt)       {}
func (nopObserver) BlockedUnseen(uint64)  {}
func (nopObserver) Wrote()                {}
func (nopObserver) Repaired(error, error) {}
