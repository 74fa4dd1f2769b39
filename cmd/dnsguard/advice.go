package main

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// advice is one closing row of explain: a Corefile line under "to allow", or a "note".
type advice struct{ label, text string }

func toAllow(line string) advice { return advice{"to allow", line} }
func note(text string) advice    { return advice{"note", text} }

var fakeAddresses = netip.MustParsePrefix("198.18.0.0/15")

// advise says what line would allow the target, or why none can.
func advise(target verdict.Target, e *explanation) []advice {
	v := &e.Verdict
	switch {
	case v.Reason == verdict.DomainDenied && v.Rule.File == "":
		return []advice{note("localhost is always denied, also as the target of a CNAME")}
	case v.Reason == verdict.DomainDenied || v.Reason == verdict.DeniedIPRange:
		return []advice{note(string(v.Rule.Directive) + " wins over every allowance: remove or narrow the rule at " + v.Rule.Origin.String())}
	case v.Reason == verdict.PrivateIPRange:
		return advisePrivate(target, e)
	case v.Entry != nil && v.Denied() || v.Outcome == verdict.Allow || v.Reason.Transient():
		return nil
	case target.Addr.IsValid():
		return adviseLiteral(target, e.Profile)
	case v.Reason == verdict.SearchSuffix:
		return []advice{
			note("the name lies under a search suffix: if a stub resolver added that, explain the name without it"),
			toAllow("allow_private " + pattern(target, e.Profile) + " CIDR"),
		}
	case e.OpenByDefault:
		return []advice{
			toAllow("allow " + pattern(target, e.Profile)),
			note(`add "unlisted allow" with it, since the first allow line denies every other name`),
		}
	default:
		return []advice{toAllow("allow " + pattern(target, e.Profile))}
	}
}

// pattern returns the NAME[:PORTS] that leaves the target's host the ports that it has, and adds only the one asked.
func pattern(target verdict.Target, profile *policy.Profile) string {
	var now policy.Ruling
	profile.JudgeName(target.Host, 0, &now)
	p := policy.Pattern{Host: target.Host, Ports: now.Ports}
	if target.Port != 0 {
		p.Ports = p.Ports.Union(verdict.Ports{{First: target.Port, Last: target.Port}})
	}
	if len(p.Ports) == 0 || slices.Equal(p.Ports, profile.Ports()) {
		p.Ports = nil
	}
	return p.String()
}

func adviseLiteral(target verdict.Target, profile *policy.Profile) []advice {
	line := target.Addr.Unmap().String()
	if !profile.CanOpen(target.Addr) {
		return []advice{note("no line opens this address: it is a metadata, link-local or reserved one, or deny_cidr covers it")}
	}
	if target.Port != 0 {
		line += " " + strconv.Itoa(int(target.Port))
	}
	return []advice{toAllow("allow_literal " + line)}
}

func advisePrivate(target verdict.Target, e *explanation) []advice {
	var private []string
	for _, addr := range e.Verdict.Resolved {
		var s policy.Screening
		switch e.Profile.Screen(target.Host, addr, &s); {
		case s.Reason == "":
		case s.Range == nil || s.Range.Kind == policy.Private && !e.Profile.CanOpen(s.Form):
			return []advice{note("deny_cidr covers " + addr.String() + ", and wins over every allowance")}
		case s.Range.Kind == policy.Private:
			private = append(private, netip.PrefixFrom(s.Form, s.Form.BitLen()).String())
		case fakeAddresses.Contains(s.Form):
			return []advice{note("a VPN or proxy hands out 198.18.0.0/15 as fake addresses, which hide the real ones: forward to a resolver outside it")}
		case s.Range.Kind == policy.Loopback || s.Form.IsUnspecified():
			return []advice{note("no name may resolve to " + s.Form.String() + ", which is this machine: blocklist zones and filtering resolvers answer so, and so does a rebinding attack")}
		default:
			return []advice{note("no name may resolve to " + s.Form.String() + ", and no line changes that")}
		}
	}
	slices.Sort(private)
	return []advice{toAllow("allow_private " + pattern(target, e.Profile) + " " + strings.Join(slices.Compact(private), " "))}
}
