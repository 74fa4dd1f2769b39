package engine

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// ttlRounding covers a TTL that is cut to whole seconds, and a caller's coarse clock.
const ttlRounding = 2 * time.Second

// intercepted reports whether the clients' connections come to the guard, as under a fence or in a sandbox.
func (s *Settings) intercepted() bool { return s.Config.Fence || s.Config.Sandbox }

// grantee returns whose grants a client's are. A namespace shares them, since its
// programs ask from one address and connect from another.
func (s *Settings) grantee(client netip.Addr) netip.Addr {
	if s.intercepted() {
		return netip.Addr{}
	}
	return client
}

// lacksGrant reports whether an allowed answer must be recorded before it is sent. Where
// connections are not intercepted, only private addresses are, for their reverse lookups.
func (f *facts) lacksGrant(v *Verdict) bool {
	if f.Grants == nil || v.Kind == ForTarget || !f.intercepted() && !v.private {
		return false
	}
	return !f.Grants.Covers(f.grantee(v.Client), verdict.Host(v.Entry.Host), v.clean, v.Ports, f.now.Add(v.TTL+grants.Grace))
}

// grant records v's answer, unless the settings have changed since v was decided.
func (e *Engine) grant(f *facts, v *Verdict) (granted bool, err error) {
	e.granting.RLock()
	defer e.granting.RUnlock()
	if e.Settings() != f.Settings {
		return false, nil
	}
	g := &grants.Grant{
		Client: f.grantee(v.Client), Basis: basisOf(v.Entry), Addrs: slices.Clone(v.clean), Ports: slices.Clone(v.Ports),
		// The TTL sent stops falling at min_ttl, so with that much more, one grant covers every reply from a cached answer.
		Until: f.now.Add(v.TTL + grants.Grace + f.Config.MinTTL + ttlRounding),
		// The proxy judges those connections by their names, and needs no grant.
		Optional: !f.intercepted() || !v.private && verdict.WebPorts().Covers(v.Ports),
	}
	err = f.Grants.Add(g, f.now)
	if err == nil || g.Optional && errors.Is(err, grants.ErrFull) {
		return true, nil
	}
	if f.GrantFailed != nil {
		f.GrantFailed(err)
	}
	return false, err
}

// Given returns the grant by which client was given addr, or nil, and reports whether it allows port.
func (e *Engine) Given(client, addr netip.Addr, port uint16, now time.Time) (g *grants.Grant, allowed bool) {
	s := e.Settings()
	if s.Grants == nil {
		return nil, false
	}
	return s.Grants.Lookup(s.grantee(client), addr, port, now)
}

// Regrant returns the addresses and ports that these settings would give for a grant's records.
// Behind a fence all profiles have the same rules.
func (s *Settings) Regrant(g *grants.Grant) ([]netip.Addr, verdict.Ports) {
	profile := s.Policy.Profiles[0]
	switch {
	case s.grantee(g.Client) != g.Client || !g.Client.IsValid() && !s.intercepted():
		return nil, nil
	case g.Client.IsValid(), s.Config.Sandbox:
		profile = s.Identify(Client{Addr: g.Client}).Profile
	}
	if profile == nil {
		return nil, nil
	}
	var v Verdict
	rejudge(profile, g.Basis, len(g.Basis.Addrs), &v)
	if v.Denied() {
		return nil, nil
	}
	return v.clean, v.Ports
}
