package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Policy is a Spec with the content of its lists. It never changes: a list edit makes a new one.
type Policy struct {
	Spec *Spec
	// Profiles has one nameless profile if the Spec has none.
	Profiles []*Profile

	lists    map[ListFile]*List
	matcher  *matcher
	search   []Suffix
	services shortNames // of all profiles
}

var (
	defaultPorts  = verdict.WebPorts()
	defaultSearch = []Suffix{
		NewSuffix(Pattern{Reach: OneLabel, Host: "svc.cluster.local"}, verdict.Origin{}),
		NewSuffix(Pattern{Host: "svc.cluster.local"}, verdict.Origin{}),
		NewSuffix(Pattern{Host: "cluster.local"}, verdict.Origin{}),
	}
)

// Compile joins a Spec with its lists, each of which must be in lists. Profiles
// share the rules of the top level and of the lists, and copy none.
func Compile(spec *Spec, lists map[ListFile]*List) *Policy {
	p := &Policy{Spec: spec, lists: map[ListFile]*List{}, matcher: newMatcher(spec), search: slices.Concat(defaultSearch, spec.Search)}
	for _, g := range spec.Groups() {
		for _, use := range g.Lists {
			p.lists[use.ListFile] = lists[use.ListFile]
		}
		for short, all := range g.shortNames {
			for _, name := range all {
				p.services.add(short, name)
			}
		}
	}
	nat64 := slices.SortedFunc(slices.Values(spec.NAT64), func(a, b netip.Prefix) int { return b.Bits() - a.Bits() })
	for _, profile := range spec.Profiles {
		p.addProfile(profile.Name, nat64, UnlistedDeny, &spec.Top, &profile.Group)
		p.Profiles[len(p.Profiles)-1].adopt(profile)
	}
	if len(spec.Profiles) == 0 {
		unlisted := UnlistedAllow
		if spec.Top.isAllowlist() {
			unlisted = UnlistedDeny
		}
		p.addProfile("", nat64, unlisted, &spec.Top)
	}
	return p
}

// addProfile adds the profile that is made of groups, of which the last is its own.
func (p *Policy) addProfile(name string, nat64 []netip.Prefix, unlisted Unlisted, groups ...*Group) {
	own := groups[len(groups)-1]
	profile := &Profile{Name: name, Unlisted: cmp.Or(own.Unlisted, unlisted), Action: Refuse, ports: defaultPorts, nat64: nat64, search: p.search, groups: groups}
	profile.delegation, profile.soleHosts = new(delegation), new(sync.Map)
	profile.unlistedRule = verdict.Rule{Directive: verdict.RuleUnlisted, Pattern: string(profile.Unlisted), Origin: own.UnlistedAt}
	var portsAt verdict.Origin
	for _, g := range groups {
		profile.addSets(&List{Allow: &g.Allow, Deny: &g.Deny})
		for _, use := range g.Lists {
			profile.addSets(p.lists[use.ListFile])
		}
		if g.DenyCIDR.Size() > 0 {
			profile.denyCIDR = append(profile.denyCIDR, &g.DenyCIDR)
		}
		if g.Ports != nil {
			profile.ports, portsAt = g.Ports, g.PortsAt
		}
		profile.Action = cmp.Or(g.Action, profile.Action)
	}
	profile.portsRule = verdict.Rule{Directive: verdict.RulePorts, Pattern: profile.ports.String(), Origin: portsAt}
	p.Profiles = append(p.Profiles, profile)
}

// Len returns the number of rules, counting shared ones once.
func (p *Policy) Len() int { return CountRules(p) }

// CountRules returns the number of rules of several policies, counting a list that they share once.
func CountRules(policies ...*Policy) (n int) {
	lists := map[ListFile]*List{}
	for _, p := range policies {
		maps.Copy(lists, p.lists)
		for _, g := range p.Spec.Groups() {
			n += g.Allow.Len() + g.Deny.Len() + g.DenyCIDR.Size() + len(g.Literals)
		}
	}
	for _, list := range lists {
		n += list.Len()
	}
	return n
}

// BareNames returns the names that show host to be a step in a stub resolver's search: those
// that it may have expanded into host, and the allowed Services that those, or host, are short for.
func (p *Policy) BareNames(host verdict.Host, names []verdict.Host) []verdict.Host {
	names = p.services.appendFull(names, host)
	for _, suffix := range p.search {
		if bare := suffix.cut(host); bare != "" {
			names = p.services.appendFull(append(names, bare), bare)
			// A rule of another kind may allow the Service, at which the search then ends.
			if next := bare + "." + suffix.Host; suffix.Reach == OneLabel && !slices.Contains(names, next) {
				names = append(names, next)
			}
		}
	}
	return names
}

// cut returns host without the suffix, or "" if it does not lie under it.
func (s *Suffix) cut(host verdict.Host) verdict.Host {
	if !host.Under(s.Host) {
		return ""
	}
	bare := host[:len(host)-len(s.Host)-1]
	if s.Reach == OneLabel {
		bare = bare[:max(0, strings.LastIndexByte(string(bare), '.'))]
	}
	return bare
}

// Match returns the first profile whose from lines all match a client, or nil.
// It reports false if that depends on a pod that is not known yet: such a client
// must not fall through to a later profile.
func (p *Policy) Match(client netip.Addr, labels Labels) (profile *Profile, settled bool) {
	id, settled := p.matcher.match(client, labels)
	if id == 0 {
		return nil, settled
	}
	return p.Profiles[id-1], settled
}
