package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/pin"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Fence opens the addresses of an allowed answer, of both families, to the asker.
type Fence interface {
	// Granted reports whether live grants already cover an answer with this TTL sent
	// now. It must not block or allocate, nor keep its arguments.
	Granted(host verdict.Host, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) bool
	// Grant returns once the grants are in the kernel. It may keep its arguments,
	// and keeps basis for Regrant. An error makes the reply overloaded.
	Grant(host verdict.Host, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time, basis Basis) error
}

// Basis is the records for which a grant was made. A grant outlives them in the
// store, and a later policy may deny it for a CNAME or for a sibling address.
type Basis struct{ held *pin.Held }

// grant opens the fence for v, unless the policy has changed since v was decided.
func (e *Engine) grant(f *facts, v *Verdict) (granted bool, err error) {
	e.granting.RLock()
	defer e.granting.RUnlock()
	if e.Policy() != f.policy {
		return false, nil
	}
	err = e.Fence.Grant(verdict.Host(v.Held.Host), slices.Clone(v.clean), slices.Clone(v.Ports), v.TTL, f.now, Basis{v.Held})
	return err == nil, err
}

// Regrant returns the ports that the policy in force would open at addr for these records; nil for none.
func (e *Engine) Regrant(basis Basis, addr netip.Addr) (ports verdict.Ports) {
	var v Verdict
	for _, profile := range e.Policy().Profiles {
		if rejudge(profile, basis.held, &v); !v.Denied() && slices.Contains(v.clean, addr) {
			ports = ports.Add(v.Ports)
		}
	}
	return ports
}
