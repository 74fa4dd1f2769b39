package suggest

import (
	"fmt"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/presets"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// How many rules a preset or a wildcard must replace to be offered.
const (
	presetFrom   = 2
	wildcardFrom = 3
)

// offer is one word of an allow rule that could replace several rules. It opens more than they do.
type offer struct{ word, why string }

func offers(group []Suggestion) []offer {
	var rules []policy.Pattern
	for _, s := range group {
		if p, err := policy.ParsePattern(s.Args); s.Ready && err == nil {
			rules = append(rules, p)
		}
	}
	return append(presetOffers(rules), wildcardOffers(rules)...)
}

func presetOffers(rules []policy.Pattern) (found []offer) {
	for _, preset := range presets.All() {
		word := presets.Prefix + preset.Name
		patterns, _ := policy.ParseAllow(word) // The presets are built in, and tested.
		opens := map[verdict.Host]verdict.Ports{}
		for _, p := range patterns {
			opens[p.Host] = opens[p.Host].Union(portsOf(p))
		}
		fit := 0
		for _, rule := range rules {
			if ports, ok := opens[rule.Host]; ok && ports.Covers(rule.Ports) {
				fit++
			}
		}
		if fit >= presetFrom {
			found = append(found, offer{word, fmt.Sprintf("%d of these are in a preset of %d names", fit, len(opens))})
		}
	}
	return found
}

func portsOf(p policy.Pattern) verdict.Ports {
	if p.Ports == nil {
		return verdict.WebPorts()
	}
	return p.Ports
}

func wildcardOffers(rules []policy.Pattern) (found []offer) {
	children := map[verdict.Host]int{}
	for _, rule := range rules {
		if rule.Ports == nil {
			children[rule.Host.Parent()]++
		}
	}
	for _, rule := range rules {
		wildcard := policy.Pattern{Reach: policy.OneLabel, Host: rule.Host.Parent()}
		if fit := children[wildcard.Host]; fit >= wildcardFrom && policy.Owner(wildcard.Host) != "" && !wildcard.OpenToAnyone() {
			found = append(found, offer{wildcard.String(), fmt.Sprintf("%d of these fit", fit)})
		}
		delete(children, wildcard.Host)
	}
	return found
}
