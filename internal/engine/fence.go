package engine

import (
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Fence opens the addresses of an allowed answer, of both families, to the asker.
type Fence interface {
	// Granted reports whether live grants already cover an answer with this TTL sent
	// now. It must not block or allocate, nor keep its arguments.
	Granted(host verdict.Host, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) bool
	// Grant returns once the grants are in the kernel. It may keep its arguments,
	// and keeps basis for Regrant. An error makes the reply overloaded.
	Grant(basis Basis, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error
}

// grant opens the fence for v, unless the policy has changed since v was decided.
func (e *Engine) grant(f *facts, v *Verdict) (granted bool, err error) {
	e.granting.RLock()
	defer e.granting.RUnlock()
	if e.Settings() != f.Settings {
		return false, nil
	}
	err = f.Fence.Grant(basisOf(v.Entry), slices.Clone(v.clean), slices.Clone(v.Ports), v.TTL, f.now)
	return err == nil, err
}

// Regrant returns the addresses and ports that the policy in force would open for
// these records. Behind a fence all profiles have the same rules, so it asks the first.
func (e *Engine) Regrant(basis Basis) ([]netip.Addr, verdict.Ports) {
	var v Verdict
	if rejudge(e.Settings().Policy.Profiles[0], basis, len(basis.Addrs), &v); v.Denied() {
		return nil, nil
	}
	return v.clean, v.Ports
}
