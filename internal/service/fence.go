package service

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// fenceUse is the service's fence. The service's mutex guards all changes.
type fenceUse struct {
	open atomic.Pointer[fence.Fence] // nil for none
	gate engine.Fence                // of the newest plan; nil for none
}

// openFence is the part of putting a plan's fence in force that can fail.
func (s *Service) openFence(plan *Plan) error {
	if plan.fence == nil {
		s.fence.gate = nil
		if s.state.Load() == nil && len(plan.Blocks) > 0 && plan.Blocks[0].Routes != nil && fence.Stands() {
			s.log.Warningf(`A fence stands here that this guard does not open: add "fence" to the guard block, or run "dnsguard fence remove"`)
		}
		return nil
	}
	f := s.fence.open.Load()
	if f == nil {
		var err error
		if f, err = fence.Open(fenceReports{s}); err != nil {
			return config.ErrorAt(plan.Blocks[0].Config.Lines["fence"], "%w", err)
		}
		s.fence.open.Store(f)
	}
	var minTTL time.Duration
	for _, b := range plan.Blocks {
		minTTL = max(minTTL, b.Config.MinTTL)
	}
	s.fence.gate = &engineGate{Gate: f.Gate(s.regrant, minTTL), service: s, complain: rate.Sometimes{Interval: time.Minute}}
	return nil
}

// applyFence follows a plan whose guards are in force. Only a plan without a fence takes the table away.
func (s *Service) applyFence(plan *Plan) {
	f := s.fence.open.Load()
	switch {
	case f == nil:
	case plan.fence == nil:
		if err := s.fence.open.Swap(nil).Remove(); err != nil {
			s.log.Errorf(`The fence still stands; run "dnsguard fence remove": %v`, err)
		} else {
			s.log.Warningf("The fence is removed, since the Corefile no longer asks for it")
		}
	default:
		if err := f.Apply(*plan.fence, s.fence.gate.(*engineGate).Gate); err != nil {
			s.log.Errorf("No name resolves until the fence follows the new Corefile: %v", err)
		} else if uid := os.Geteuid(); uid == 0 {
			s.log.Warningf("The fence stands, but the guard runs as root, so it lets every root process through: run the agent as another user")
		} else {
			s.log.Infof("The fence stands; it lets user %d through", uid)
		}
	}
}

// reviewFence takes back the grants that edited lists no longer give.
func (s *Service) reviewFence() {
	if f := s.fence.open.Load(); f != nil {
		if err := f.Review(); err != nil {
			s.log.Errorf("No name resolves until the fence follows the edited list: %v", err)
		}
	}
}

func (s *Service) closeFence() {
	if f := s.fence.open.Swap(nil); f != nil {
		f.Close()
	}
}

// regrant judges a grant as the guard would that now gets the queries for its host.
func (s *Service) regrant(basis *fence.Basis) ([]netip.Addr, verdict.Ports) {
	g := s.GuardFor(string(basis.Host))
	if g == nil {
		return nil, nil
	}
	return g.engine.Regrant(engine.Basis(*basis))
}

func (s *Service) fenceStats() fence.Stats {
	if f := s.fence.open.Load(); f != nil {
		return f.Stats()
	}
	return fence.Stats{}
}

// status is what the guard says of its fence, which covers only a client in the guard's own network namespace.
func (g *Guard) status(client netip.Addr) verdict.Status {
	if !g.service.fenceStats().Standing || !IsOwn(client) {
		return verdict.Status{}
	}
	return verdict.Status{Fenced: true, ExemptUID: uint32(os.Geteuid())}
}

// IsOwn reports whether an address is one of this network namespace's.
func IsOwn(ip netip.Addr) bool {
	local, _ := net.InterfaceAddrs() // Without them, loopback is still caught.
	return ip.IsLoopback() || slices.ContainsFunc(local, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.IP.Equal(ip.AsSlice())
	})
}

// engineGate is a gate as the engine calls it.
type engineGate struct {
	*fence.Gate
	service  *Service
	complain rate.Sometimes
}

// Grant tells the operator why it fails, since the client and the audit line say only "overloaded".
func (g *engineGate) Grant(basis engine.Basis, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error {
	err := g.Gate.Grant((*fence.Basis)(&basis), addrs, ports, ttl, now)
	if err != nil {
		g.service.metrics.fence.refused.Inc()
		g.complain.Do(func() { g.service.log.Warningf("Withholding an answer: %v", err) })
	}
	return err
}
