package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/cidr"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Spec is a policy as the Corefile states it, before its list files are read.
type Spec struct {
	Top      Group
	Profiles []*ProfileSpec
	NAT64    []netip.Prefix
	Search   []Suffix
}

// ProfileSpec is one profile block.
type ProfileSpec struct {
	Name   string
	At     verdict.Origin
	From   []*cidr.Set // one set of ranges for each "from CIDR" line
	Labels []LabelMatch
	// Direct says that the profile's clients get real addresses, and not the gateway's.
	Direct bool
	Group

	delegation delegation
}

// LabelMatch is a "from metadata" line.
type LabelMatch struct {
	Label  string
	Values []string
	At     verdict.Origin
}

// Suffix is one suffix of a search list.
type Suffix struct {
	Pattern
	Rule verdict.Rule
}

// NewSuffix returns the suffix that a search line states.
func NewSuffix(p Pattern, at verdict.Origin) Suffix {
	return Suffix{p, verdict.Rule{Directive: verdict.RuleSearch, Pattern: p.String(), Origin: at}}
}

// Unlisted is what happens to a name that no rule matches.
type Unlisted string

// The values of the unlisted directive.
const (
	UnlistedDeny  Unlisted = "deny"
	UnlistedAllow Unlisted = "allow"
	UnlistedLog   Unlisted = "log"
)

// Action is what happens to a host that has a denied address.
type Action string

// The values of the action directive.
const (
	Refuse Action = "refuse"
	Strip  Action = "strip"
)

// Group is the lines that may stand both at the top level and in a profile.
// A field's zero value means that no line set it.
type Group struct {
	Allow      AllowSet
	Deny       DenySet
	Lists      []ListUse
	DenyCIDR   cidr.Table[*verdict.Rule]
	Literals   []Literal
	Unlisted   Unlisted
	UnlistedAt verdict.Origin
	Ports      verdict.Ports
	PortsAt    verdict.Origin
	Action     Action

	literalsAt cidr.Table[[]int] // places in Literals, by range
	shortNames shortNames
}

// ListUse is an allow_file or deny_file line.
type ListUse struct {
	ListFile
	At verdict.Origin
}

// Literal is an allow_literal line.
type Literal struct {
	Prefix netip.Prefix
	Ports  verdict.Ports // nil: the profile's ports
	Rule   verdict.Rule
}

// AddDenyCIDR adds one range of a deny_cidr line.
func (g *Group) AddDenyCIDR(prefix netip.Prefix, at verdict.Origin) {
	g.DenyCIDR.Insert(prefix, &verdict.Rule{Directive: verdict.RuleDenyCIDR, Pattern: prefix.String(), Origin: at})
}

// AddLiteral adds an allow_literal line.
func (g *Group) AddLiteral(prefix netip.Prefix, ports verdict.Ports, at verdict.Origin) {
	text := prefix.String()
	if ports != nil {
		text += " " + ports.String()
	}
	others, _ := g.literalsAt.Get(prefix)
	g.literalsAt.Insert(prefix, append(others, len(g.Literals)))
	g.Literals = append(g.Literals, Literal{prefix, ports, verdict.Rule{Directive: verdict.RuleAllowLiteral, Pattern: text, Origin: at}})
}

// isAllowlist reports whether the group has an allow or allow_file line.
func (g *Group) isAllowlist() bool {
	return slices.ContainsFunc(g.Lists, func(l ListUse) bool { return !l.Deny }) ||
		slices.ContainsFunc(g.Allow.rules, func(r allowRule) bool { return r.terms.private == nil })
}

// Groups returns the top level and then each profile's group.
func (s *Spec) Groups() []*Group {
	groups := []*Group{&s.Top}
	for _, p := range s.Profiles {
		groups = append(groups, &p.Group)
	}
	return groups
}
