package guard

import (
	"slices"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// warnings returns what a policy's own Lint or Hazards finds, and what is amiss with the block.
func (g *Guard) warnings(ofPolicy func(*policy.Policy) []policy.Warning) []policy.Warning {
	warnings := ofPolicy(g.engine.Policy())
	if g.next == nil {
		warnings = append(warnings, policy.Warning{At: g.conf.at, Text: "no plugin after the guard can answer, so no name resolves: add forward to the block"})
	}
	return warnings
}

func (g *Guard) logHazards() {
	for _, w := range g.warnings((*policy.Policy).Hazards) {
		log.Warningf("%s: %s", w.At, w.Text)
	}
}

// logWarnings says at a start or reload what the operator most likely did not mean.
func (d *deployment) logWarnings() {
	for _, g := range d.guards {
		g.logHazards()
		if d.before != nil && g.unlistedByDefault(policy.UnlistedAllow) && slices.ContainsFunc(d.before.guards, func(old *Guard) bool {
			return old.block.Zone == g.block.Zone && old.block.Port == g.block.Port && old.unlistedByDefault(policy.UnlistedDeny)
		}) {
			log.Warningf(`%s: the last allow line is gone, so every name resolves now: to allow none, add "unlisted deny"`, g.conf.at)
		}
	}
	if d.before == nil && !d.guards[0].conf.fenced() && fence.Stands() {
		log.Warning(`A fence stands here that this guard does not open: add "fence" to the guard block, or run "dnsguard fence remove"`)
	}
}

// unlistedByDefault reports whether the guard treats unlisted names so, with no line that says it.
func (g *Guard) unlistedByDefault(how policy.Unlisted) bool {
	profile := g.engine.Policy().Profiles[0]
	return profile.Name == "" && g.conf.spec.Top.Unlisted == "" && profile.Unlisted == how
}
