package service

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// fenceState is the service's fence. It changes only under the service's mutex.
type fenceState struct {
	open      atomic.Pointer[fence.Fence] // nil for none
	rules     fence.Rules
	listeners redirectListeners
	serving   bool // the proxy has the listeners
	complain  rate.Sometimes
}

// openFence makes a plan's fence active, if the service has none yet. It is the last step of a commit that can fail.
func (s *Service) openFence(plan *Plan) error {
	if plan.fence == nil {
		if s.state.Load() == nil && len(plan.Blocks) > 0 && plan.Blocks[0].Routes != nil && fence.Exists() {
			s.log.Warningf(`A fence is active here that this guard does not open: add "fence" to the guard block, or run "dnsguard fence remove"`)
		}
		return nil
	}
	if s.fence.open.Load() != nil {
		return nil
	}
	if err := s.startFence(plan); err != nil {
		return config.ErrorAt(plan.Blocks[0].Config.Lines["fence"], "%w", err)
	}
	return nil
}

func (s *Service) startFence(plan *Plan) error {
	f, err := fence.Open(s.grants, fenceReports{s})
	if err != nil {
		return err
	}
	// What an earlier guard granted must pass this policy before it goes into the new table.
	_ = s.grants.Review(regrant(plan.Blocks, plan.settings)) // without a mirror it cannot fail
	s.fence.serving = false
	s.fence.listeners, err = listenForRedirects()
	if err == nil {
		s.fence.setRules(plan)
		err = f.Apply(s.fence.rules)
	}
	if err != nil {
		s.grants.SetMirror(nil)
		s.fence.listeners.close()
		f.Close()
		return err
	}
	s.fence.open.Store(f)
	return nil
}

// applyFence follows a plan whose guards are in force. Only a plan without a fence takes the table away.
func (s *Service) applyFence(plan *Plan) {
	f := s.fence.open.Load()
	if f != nil && plan.fence == nil {
		s.removeFence()
	} else if f != nil {
		s.fence.setRules(plan)
		s.serveRedirects()
	}
	s.reviewGrants()
	if f != nil && f.Active() {
		s.log.Infof("The fence is active; it lets %v through", f.Exempt())
	}
}

func (f *fenceState) setRules(plan *Plan) {
	f.rules = *plan.fence
	f.rules.Proxies = f.listeners.addrs()
}

// serveRedirects starts accepting once there are guards to judge. Earlier connections wait in the backlog.
func (s *Service) serveRedirects() {
	if s.fence.serving {
		return
	}
	s.fence.serving = true
	for _, l := range s.fence.listeners {
		s.ServeProxy(l, proxy.Entrance{Way: verdict.WayFence})
	}
}

func (s *Service) removeFence() {
	defer s.fence.listeners.close()
	s.grants.SetMirror(nil)
	if err := s.fence.open.Swap(nil).Remove(); err != nil {
		s.log.Errorf(`The fence is still active; run "dnsguard fence remove": %v`, err)
		return
	}
	s.log.Warningf("The fence is removed, since the Corefile no longer asks for it")
}

// reviewGrants follows every change of policy: it takes back the grants and bare addresses that are no longer allowed.
func (s *Service) reviewGrants() {
	st := s.state.Load()
	settings := func(i int) *engine.Settings { return st.guards[i].Settings() }
	var applyErr error
	if f := s.fence.open.Load(); f != nil {
		var err error
		// A deny list may hold addresses, so an edit can change these too.
		s.fence.rules.Literals, err = literalsOf(settings(st.blocks.main()).Policy)
		if err != nil {
			s.log.Errorf("Some bare addresses are closed: %v", err)
		}
		applyErr = f.Apply(s.fence.rules)
	}
	if err := cmp.Or(applyErr, s.grants.Review(regrant(st.blocks, settings))); err != nil {
		s.log.Errorf("No name resolves until the fence follows the new policy: %v", err)
	}
}

// regrant judges a grant as the guard would that gets the queries for its host.
func regrant(all blocks, settingsOf func(block int) *engine.Settings) grants.Judge {
	settings := make([]*engine.Settings, len(all))
	for i := range all {
		settings[i] = settingsOf(i)
	}
	return func(g *grants.Grant) ([]netip.Addr, verdict.Ports) {
		i := all.indexFor(dns.Fqdn(string(g.Basis.Host)))
		if i < 0 {
			return nil, nil
		}
		return settings[i].Regrant(g)
	}
}

// closeFence lets go of the fence, and reports whether there was one. Its table stays.
func (s *Service) closeFence() (wasOpen bool) {
	f := s.fence.open.Swap(nil)
	if f != nil {
		f.Close()
	}
	return f != nil
}

// activeFence returns the fence while its table is in force, and otherwise nil.
func (s *Service) activeFence() *fence.Fence {
	if f := s.fence.open.Load(); f != nil && f.Active() {
		return f
	}
	return nil
}

// IsOwn reports whether an address is one of this network namespace's.
func IsOwn(ip netip.Addr) bool { return ip.IsLoopback() || slices.Contains(ownAddrs(), ip.Unmap()) }

func ownAddrs() (addrs []netip.Addr) {
	local, _ := net.InterfaceAddrs() // Without them, IsOwn still knows loopback.
	for _, a := range local {
		if subnet, ok := a.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(subnet.IP)
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}
