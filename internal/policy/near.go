package policy

import (
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Near returns the allow rule that host most narrowly misses, and that rule's pattern.
// It is one on host or a parent, which in another tool's syntax would cover host.
func (p *Profile) Near(host verdict.Host) (near verdict.Rule, pattern Pattern, found bool) {
	for _, set := range slices.Concat(p.allow, p.added) {
		set.index.walk(host, func(name verdict.Host, labels int, next uint32) bool {
			for ; next != 0; next = set.rules[next-1].next {
				rule := &set.rules[next-1]
				if rule.host() == name && !rule.reach.matches(labels) && len(name) > len(pattern.Host) {
					near, pattern, found = rule.rule(), rule.names(), true
				}
			}
			return true
		})
	}
	return near, pattern, found
}

// ExactHosts returns up to limit of the names that allow rules spell out.
func (p *Profile) ExactHosts(limit int) (hosts []verdict.Host) {
	for _, set := range slices.Concat(p.allow, p.added) {
		for i := range set.rules {
			if len(hosts) == limit {
				return hosts
			}
			rule := &set.rules[i]
			if (rule.reach == Exact || rule.reach == subtree) && !slices.Contains(hosts, rule.host()) {
				hosts = append(hosts, rule.host())
			}
		}
	}
	return hosts
}
