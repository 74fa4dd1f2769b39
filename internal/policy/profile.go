package policy

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Profile is all the rules that bind one kind of client. Judging a name or its
// addresses allocates nothing, except to grow a buffer that the caller gave.
type Profile struct {
	Name     string
	Unlisted Unlisted
	Action   Action
	// Direct says that the clients get real addresses, and not the gateway's.
	Direct bool

	groups       []*Group
	allow        []*AllowSet
	deny         []*DenySet
	denyCIDR     []*cidr.Table[*verdict.Rule]
	denyRanges   []*DenySet // the lists that have addresses
	ports        verdict.Ports
	nat64        []netip.Prefix
	search       []Suffix
	unlistedRule verdict.Rule
	portsRule    verdict.Rule
	delegation   *delegation
	added        []*AllowSet // from EgressPolicies, or a Widening
	widened      bool        // added is a Widening's
	learning     bool
	soleHosts    *sync.Map // SoleHost's results, by port
}

// adopt takes over the lines that stand only in a profile block.
func (p *Profile) adopt(spec *ProfileSpec) {
	p.Direct, p.delegation = spec.Direct, &spec.delegation
}

func (p *Profile) addSets(l *List) {
	if l.Allow != nil && l.Allow.Len() > 0 && !slices.Contains(p.allow, l.Allow) {
		p.allow = append(p.allow, l.Allow)
	}
	if l.Deny != nil && l.Deny.Len() > 0 && !slices.Contains(p.deny, l.Deny) {
		p.deny = append(p.deny, l.Deny)
		if l.Deny.ranges.Size() > 0 {
			p.denyRanges = append(p.denyRanges, l.Deny)
		}
	}
}

// Ruling is what the rules say of a name or a bare address. Its zero value denies.
type Ruling struct {
	Outcome verdict.Outcome
	Reason  verdict.Reason
	Rule    verdict.Rule
	// Ports are the ports that may be dialled. Judging again with the same Ruling reuses their memory.
	Ports verdict.Ports
}

func (r *Ruling) set(outcome verdict.Outcome, reason verdict.Reason) {
	r.Outcome, r.Reason = outcome, reason
}

// Root is the Host of the root zone, which has no label for a rule to match.
const Root verdict.Host = "."

const localhost verdict.Host = "localhost"

// Denies reports whether a deny rule covers name, and if so which.
func (p *Profile) Denies(name verdict.Host, rule *verdict.Rule) bool {
	if name == localhost || name.Under(localhost) {
		*rule = verdict.Rule{Directive: verdict.RuleDeny, Pattern: string(localhost)}
		return true
	}
	for _, set := range p.deny {
		if set.match(name, rule) {
			return true
		}
	}
	return false
}

// JudgeName says whether host may be asked, on port if that is not 0. The host
// is in lower case, but may hold any bytes.
func (p *Profile) JudgeName(host verdict.Host, port uint16, r *Ruling) {
	r.Rule, r.Ports = verdict.Rule{}, r.Ports[:0]
	if !verdict.IsHost(string(host)) && host != Root {
		r.set(verdict.Deny, verdict.DomainNotAllowed)
		return
	}
	if p.Denies(host, &r.Rule) {
		r.set(verdict.Deny, verdict.DomainDenied)
		return
	}
	for _, set := range p.allow {
		set.match(host, func(rule *allowRule) { r.allow(rule.rule(), rule.portsOr(p.ports), port) })
	}
	if len(r.Ports) == 0 {
		p.judgeUnlisted(host, r)
	}
	// These come after unlisted, so that they add ports to a name and take none away.
	if !p.widened || p.privateRule(host) == nil {
		for _, set := range p.added {
			set.match(host, func(rule *allowRule) { r.extend(rule.rule(), rule.portsOr(p.ports), port) })
		}
	}
	p.judgePort(port, r)
	if p.learning {
		p.learn(host, r)
	}
}

// extend adds a matching rule of an EgressPolicy to what the profile itself ruled.
func (r *Ruling) extend(rule verdict.Rule, ports verdict.Ports, port uint16) {
	if r.Outcome == verdict.WouldDeny {
		if port != 0 && !ports.Contains(port) {
			r.Ports = r.Ports.Add(ports)
			return
		}
		r.Rule = rule
	}
	if r.Outcome != verdict.Allow || !r.Ports.Covers(ports) {
		r.allow(rule, ports, port)
	}
}

// allow adds one more matching rule. The first to allow the port is the one to show.
func (r *Ruling) allow(rule verdict.Rule, ports verdict.Ports, port uint16) {
	if len(r.Ports) == 0 || port != 0 && !r.Ports.Contains(port) && ports.Contains(port) {
		r.Rule = rule
	}
	r.Ports = r.Ports.Add(ports)
	r.set(verdict.Allow, "")
}

func (p *Profile) judgeUnlisted(host verdict.Host, r *Ruling) {
	for i := range p.search {
		if p.search[i].cut(host) != "" {
			r.Rule = p.search[i].Rule
			r.set(verdict.Deny, verdict.SearchSuffix)
			return
		}
	}
	for _, g := range p.groups {
		if short := g.shortNames.find(host); short != nil {
			r.Rule = short[0].rule
			r.set(verdict.Deny, verdict.SearchSuffix)
			return
		}
	}
	r.Rule = p.unlistedRule
	switch p.Unlisted {
	case UnlistedAllow:
		r.set(verdict.Allow, "")
	case UnlistedLog:
		r.set(verdict.WouldDeny, verdict.DomainNotAllowed)
	default:
		r.set(verdict.Deny, verdict.DomainNotAllowed)
		return
	}
	r.Ports = r.Ports.Add(p.ports)
}

func (p *Profile) judgePort(port uint16, r *Ruling) {
	if r.Outcome == verdict.Deny || port == 0 || r.Ports.Contains(port) {
		return
	}
	if r.Rule.Directive == verdict.RuleUnlisted {
		r.Rule = p.portsRule
	}
	r.set(verdict.Deny, verdict.PortNotAllowed)
}

// Rules returns the rules that bind the profile. A deny list stands as one rule
// with only its File, since it keeps no names.
func (p *Profile) Rules() (rules []verdict.Rule) {
	for _, set := range slices.Concat(p.allow, p.added) {
		for i := range set.rules {
			rules = append(rules, set.rules[i].rule())
		}
	}
	for _, set := range p.deny {
		if rules = append(rules, set.rules...); set.file != "" {
			rules = append(rules, verdict.Rule{Directive: verdict.RuleDeny, Origin: verdict.Origin{File: set.file}})
		}
	}
	for _, g := range p.groups {
		for _, rule := range g.DenyCIDR.All() {
			rules = append(rules, *rule)
		}
		for _, literal := range g.Literals {
			rules = append(rules, literal.Rule)
		}
	}
	return rules
}

// Ports returns the ports of a rule that names none.
func (p *Profile) Ports() verdict.Ports { return p.ports }

// portsOf returns the ports that a pattern asks for.
func (p *Profile) portsOf(pattern Pattern) verdict.Ports {
	if pattern.Ports == nil {
		return p.ports
	}
	return pattern.Ports
}
