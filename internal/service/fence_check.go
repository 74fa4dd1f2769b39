package service

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// planFence finds what one network namespace cannot enforce, and returns what passes without a grant.
// A grant opens an address to every program in it, whichever of them asked and whatever guard answered.
func planFence(p *Plan) (*fence.Rules, error) {
	i := slices.IndexFunc(p.Blocks, func(b Block) bool { return b.Config.Fence })
	if i < 0 {
		return nil, nil
	}
	at, main := p.Blocks[i].Config.Lines["fence"], blocks(p.Blocks).main()
	owners := map[string]*config.Config{}
	for i, b := range p.Blocks {
		if !b.Config.Fence {
			return nil, config.ErrorAt(b.Config.At, "the fence at %s would block the addresses that this guard gives out: add the line fence to it too", at)
		}
		if line, ok := firstLiteral(&b.Config.Policy); ok && i != main {
			return nil, config.ErrorAt(line.Rule.Origin, "behind a fence, bare addresses are judged by the guard at %s: move this line there", p.Blocks[main].Config.At)
		}
		if err := checkSameRules(p.Policies[i]); err != nil {
			return nil, err
		}
		for _, r := range b.Routes {
			if first := owners[r.Zone]; first != nil && first != b.Config {
				return nil, config.ErrorAt(b.Config.At, "the guard at %s also serves the zone %s, and one fence cannot keep their rules apart: "+
					"write one block with both addresses, or give each guard a pod of its own", first.At, r.Zone)
			}
			owners[r.Zone] = b.Config
		}
	}
	return fenceRules(p, main, at)
}

func fenceRules(p *Plan, main int, at verdict.Origin) (*fence.Rules, error) {
	rules := &fence.Rules{Proxied: proxiedSpans(p.Policies[main])}
	// The main guard's listeners come first, since port 53 is redirected to the first.
	for _, b := range append([]Block{p.Blocks[main]}, p.Blocks...) {
		for _, r := range b.Routes {
			if r.Transport == PlainDNS && r.Addr.Port() != 0 && r.Addr.Addr().Zone() == "" && !slices.Contains(rules.Listeners, r.Addr) {
				rules.Listeners = append(rules.Listeners, r.Addr)
			}
		}
	}
	if len(rules.Listeners) == 0 {
		return nil, config.ErrorAt(at, "the fence redirects port 53 to the guard, which answers plain DNS on no fixed port: add an address such as .:1053 to its block")
	}
	var err error
	if rules.Literals, err = literalsOf(p.Policies[main]); err != nil {
		return nil, config.ErrorAt(at, "%w", err)
	}
	for _, b := range p.Blocks {
		rules.Open = slices.Concat(rules.Open, b.Config.AllowMetadata, b.Config.Proxy)
	}
	return rules, nil
}

// literalsOf returns the bare addresses that a policy allows. With an error, it returns as many as the fence holds.
func literalsOf(p *policy.Policy) (spans []fence.Span, err error) {
	ranges := 0
	for _, span := range p.Profiles[0].Literals() {
		ranges += len(span.Ports)
		if ranges <= fence.MaxLiterals {
			spans = append(spans, fence.Span(span))
		}
	}
	if ranges > fence.MaxLiterals {
		err = fmt.Errorf("allow_literal, with denied addresses cut out, comes to %d ranges of addresses and ports, and the fence holds %d: use fewer and wider ones", ranges, fence.MaxLiterals)
	}
	return spans, err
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
			return config.ErrorAt(p.Spec.Profiles[i].At, "profiles %s and %s have different rules, but the fence opens an address to the whole pod, whoever asked for it: "+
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
