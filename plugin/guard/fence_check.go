package guard

import (
	"maps"
	"slices"

	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// checkFence finds what one network namespace cannot enforce. A grant opens an
// address to every program in it, whichever of them asked and whatever guard answered.
func (d *deployment) checkFence() error {
	i := slices.IndexFunc(d.guards, func(g *Guard) bool { return g.conf.fenced() })
	if i < 0 {
		return nil
	}
	at := d.guards[i].conf.lines[fenceWord]
	for _, g := range d.guards {
		if !g.conf.fenced() {
			return errorAt(g.conf.at, "the fence at %s would block the addresses that this guard gives out: add the line fence to it too", at)
		}
		if line, ok := firstLiteral(&g.conf.spec); ok && g != d.mainGuard() {
			return errorAt(line.Rule.Origin, "behind a fence, bare addresses are judged by the guard at %s: move this line there", d.mainGuard().conf.at)
		}
		if err := checkSameRules(g.engine.Policy()); err != nil {
			return err
		}
	}
	owners := map[string]*Guard{}
	for _, l := range d.listeners {
		for _, z := range l.zones {
			if z.guard == nil {
				continue
			} else if first := owners[z.Zone]; first != nil && first != z.guard {
				return errorAt(z.guard.conf.at, "the guard at %s also serves the zone %s, and one fence cannot keep their rules apart: "+
					"write one block with both addresses, or give each guard a pod of its own", first.conf.at, z.Zone)
			}
			owners[z.Zone] = z.guard
		}
	}
	return d.makeFenceRules(at)
}

// makeFenceRules works out what passes without a grant.
func (d *deployment) makeFenceRules(at verdict.Origin) error {
	rules := fence.Rules{Listeners: d.plainListeners()}
	if len(rules.Listeners) == 0 {
		return errorAt(at, "the fence leads port 53 to the guard, which answers plain DNS on no fixed port: add an address such as .:1053 to its block")
	}
	ranges := 0
	for _, span := range d.mainGuard().engine.Policy().Profiles[0].Literals() {
		rules.Literals = append(rules.Literals, fence.Literal(span))
		ranges += len(span.Ports)
	}
	if ranges > fence.MaxLiterals {
		return errorAt(at, "allow_literal, with deny_cidr cut out, comes to %d ranges of addresses and ports, and the fence holds %d: use fewer and wider ones", ranges, fence.MaxLiterals)
	}
	d.fence.rules = rules
	return nil
}

func firstLiteral(spec *policy.Spec) (policy.Literal, bool) {
	for _, group := range spec.Groups() {
		if len(group.Literals) > 0 {
			return group.Literals[0], true
		}
	}
	return policy.Literal{}, false
}

func checkSameRules(p *policy.Policy) error {
	for i := 1; i < len(p.Profiles); i++ {
		if !maps.Equal(ruleTexts(p, 0), ruleTexts(p, i)) {
			return errorAt(p.Spec.Profiles[i].At, "profiles %s and %s have different rules, but the fence opens an address to the whole pod, whoever asked for it: "+
				"give each agent a pod and a guard of its own, or remove fence", p.Profiles[0].Name, p.Profiles[i].Name)
		}
	}
	return nil
}

// ruleTexts returns all that binds the ith profile, wherever it was written. Lists
// count by their paths too, since two that agree now may differ after an edit.
func ruleTexts(p *policy.Policy, i int) map[[2]string]bool {
	profile := p.Profiles[i]
	texts := map[[2]string]bool{
		{"unlisted", string(profile.Unlisted)}: true,
		{"action", string(profile.Action)}:     true,
		{"ports", profile.Ports().String()}:    true,
	}
	for _, rule := range profile.Rules() {
		texts[[2]string{string(rule.Directive), rule.Pattern}] = true
	}
	for _, use := range slices.Concat(p.Spec.Top.Lists, p.Spec.Profiles[i].Lists) {
		word := "allow_file"
		if use.Deny {
			word = "deny_file"
		}
		texts[[2]string{word, use.Path}] = true
	}
	return texts
}
