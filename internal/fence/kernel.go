package fence

import (
	"errors"
	"net/netip"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// ErrHeld says that a running guard is in charge of the namespace's fence.
var ErrHeld = errors.New("a running guard holds the fence of this network namespace")

// kernel is the fence's table. Its methods are not called at the same time, but for tampered.
type kernel interface {
	// exemptSelf makes the guard's sockets differ from the agent's, and returns how.
	exemptSelf() (Exempt, error)
	// elements returns the grants in the table: up to a bound, and as far as it can be read.
	elements() []element
	// replace swaps the whole table for a new one, with no moment in between.
	replace(layout, []element) error
	// setRules swaps all but the grants, with no moment in between.
	setRules(layout) error
	write([]element) error
	remove() (found bool, err error)
	// tampered yields after another program has changed the table.
	tampered() <-chan struct{}
	close()
}

// layout is all of the table but its grants.
type layout struct {
	Rules
	exempt    Exempt
	redirects []redirect
}

// transport is an IP protocol number.
type transport uint8

const (
	tcp transport = 6
	udp transport = 17
)

// redirect is where port 53 is redirected, for one transport and the family of its address.
type redirect struct {
	transport transport
	to        netip.AddrPort
}

// element is a block of ports at an address, as the table holds it.
type element struct {
	addr    netip.Addr
	ports   verdict.PortRange
	basis   *grants.Basis // lets the next guard judge the grant again
	timeout time.Duration
	step    step
}

// step is what a write does with an element.
type step uint8

const (
	add          step = iota // the table does not have it
	renew                    // the table may have it, with another timeout
	dropExpiring             // the table may have it, and must not
	drop                     // the table has it, and must not
)
