package service

import (
	"cmp"
	"context"
	"slices"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// Apply puts blocks in force in place of all earlier ones. After an error nothing has changed.
func (s *Service) Apply(all ...Block) error {
	plan, err := s.Prepare(all...)
	if err != nil {
		return err
	}
	return s.Commit(plan)
}

// Commit is the second half of Apply, for a caller that has work of its own to do in between.
func (s *Service) Commit(plan *Plan) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A list may have been edited since Prepare, and that edit may be in force already.
	plan, err := s.prepare(plan.Blocks, plan.lists)
	if err != nil {
		return err
	}
	logs, err := s.openLogs(plan.Blocks)
	if err != nil {
		return err
	}
	listeners, err := s.openProxy(plan)
	if err == nil {
		err = s.openFence(plan)
	}
	if err != nil {
		listeners.closeExcept(s.proxy.listeners)
		s.closeLogs(logs...)
		return err
	}

	// Nothing fails from here on.
	old := cmp.Or(s.state.Load(), new(state))
	s.warn(plan, old)
	next := &state{blocks: plan.Blocks, lists: plan.lists, proxy: plan.proxy, guards: old.handOver(plan.Blocks)}
	for i, g := range next.guards {
		settings := plan.settings(i)
		settings.Grants, settings.GrantFailed = s.grants, s.grantFailed
		if g == nil {
			next.guards[i] = s.newGuard(&plan.Blocks[i], settings, logs[i])
		} else {
			g.configure(&plan.Blocks[i], settings, logs[i])
		}
	}
	var watching context.Context
	watching, next.stopWatching = context.WithCancel(context.Background())
	s.state.Store(next)
	if !next.blocks.sandboxed() {
		go s.watchLists(watching, next)
	}
	s.applyProxy(listeners, next)
	s.retire(old, next)
	s.applyFence(plan)
	return nil
}

func (s *Service) openLogs(all blocks) (logs []*audit.Log, err error) {
	for _, b := range all {
		log, err := s.outputs.Open(b.Config.Audit)
		if err != nil {
			s.closeLogs(logs...)
			return nil, config.ErrorAt(cmp.Or(b.Config.Lines["audit"], b.Config.At), "%w", err)
		}
		logs = append(logs, log)
	}
	return logs, nil
}

func (s *Service) closeLogs(logs ...*audit.Log) {
	for _, log := range logs {
		if err := log.Close(); err != nil {
			s.log.Errorf("Closing the audit output: %v", err)
		}
	}
}

// handOver returns, for each of the next blocks, the guard that it takes over with its cache, or nil.
func (st *state) handOver(next blocks) []*Guard {
	guards := make([]*Guard, len(next))
	for i, g := range st.guards {
		if j := next.successor(&st.blocks[i]); j >= 0 && guards[j] == nil {
			guards[j] = g
		}
	}
	return guards
}

// retire stops what next has not taken over from old.
func (s *Service) retire(old, next *state) {
	if old.stopWatching != nil {
		old.stopWatching()
	}
	for _, g := range old.guards {
		if !slices.Contains(next.guards, g) {
			g.close()
		}
	}
}

// warn says what the operator most likely did not mean.
func (s *Service) warn(plan *Plan, old *state) {
	for i, p := range plan.Policies {
		s.logWarnings(p.Hazards())
		if gateway := plan.Blocks[i].Config.GatewayRules(); gateway != nil {
			s.logWarnings(p.LintGateway(gateway))
		}
	}
	for i, g := range old.handOver(plan.Blocks) {
		if g != nil && UnlistedByDefault(g.engine.Settings(), policy.UnlistedDeny) && UnlistedByDefault(plan.settings(i), policy.UnlistedAllow) {
			s.log.Warningf(`%s: the last allow line is gone, so every name resolves now: to allow none, add "unlisted deny"`, plan.Blocks[i].Config.At)
		}
	}
}

// maxLoggedWarnings keeps a long list's slips from burying the log. validate names more.
const maxLoggedWarnings = 100

func (s *Service) logWarnings(warnings []policy.Warning) {
	for _, w := range warnings[:min(len(warnings), maxLoggedWarnings)] {
		s.log.Warningf("%s: %s", w.At, w.Text)
	}
}

// UnlistedByDefault reports whether a guard treats unlisted names so, with no line that says it.
func UnlistedByDefault(s *engine.Settings, how policy.Unlisted) bool {
	profile := s.Policy.Profiles[0]
	return profile.Name == "" && s.Config.Policy.Top.Unlisted == "" && profile.Unlisted == how
}
