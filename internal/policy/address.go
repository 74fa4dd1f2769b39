package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Screening is what the rules say of one address of a host.
type Screening struct {
	Reason verdict.Reason // empty if the address may be given out
	Rule   verdict.Rule   // the rule that denied it, or the allow_private rule that let it pass
	Range  *Range         // the baseline range that it lies in; nil for a public address
	Form   netip.Addr     // the address that lies in Range: itself, or the IPv4 address inside it
}

// Screen judges one address that host resolved to.
func (p *Profile) Screen(host verdict.Host, addr netip.Addr, s *Screening) {
	*s = Screening{}
	forms := unwrap(addr, p.nat64)
	for _, form := range forms.judged() {
		r := withheldRange(form)
		if r == nil {
			continue
		}
		s.Range, s.Form = r, form
		if r.Kind != Private || !p.allowsPrivate(host, form, &s.Rule) {
			s.Reason, s.Rule = verdict.PrivateIPRange, r.rule()
			return
		}
	}
	if p.deniesRange(&forms, &s.Rule) {
		s.Reason = verdict.DeniedIPRange
	}
}

func (r *Range) rule() verdict.Rule {
	return verdict.Rule{Directive: verdict.RuleBaseline, Pattern: r.text}
}

func (p *Profile) allowsPrivate(host verdict.Host, addr netip.Addr, found *verdict.Rule) (ok bool) {
	for _, g := range p.groups {
		g.Allow.match(host, func(rule *allowRule) {
			if !ok && slices.ContainsFunc(rule.terms.private, func(r netip.Prefix) bool { return r.Contains(addr) }) {
				*found, ok = rule.rule(), true
			}
		})
	}
	return ok
}

func (p *Profile) deniesRange(f *forms, found *verdict.Rule) bool {
	for _, table := range p.denyCIDR {
		for _, form := range f.all() {
			if rule, ok := table.Lookup(form); ok {
				*found = *rule
				return true
			}
		}
	}
	for _, list := range p.denyRanges {
		for _, form := range f.all() {
			if list.matchRange(netip.PrefixFrom(form, form.BitLen()), found) {
				return true
			}
		}
	}
	return false
}

// JudgeLiteral says whether a bare address may be dialled, on port if that is not 0.
func (p *Profile) JudgeLiteral(addr netip.Addr, port uint16, r *Ruling) {
	r.Rule, r.Ports = verdict.Rule{}, r.Ports[:0]
	r.set(verdict.Deny, verdict.IPLiteralBlocked)
	forms := unwrap(addr, p.nat64)
	for _, g := range p.groups {
		for _, literal := range g.literalsAround(&forms) {
			if ports := literal.Ports; literal.opens(&forms) {
				if ports == nil {
					ports = p.ports
				}
				r.allow(literal.Rule, ports, port)
			}
		}
	}
	if r.Outcome != verdict.Deny && p.deniesRange(&forms, &r.Rule) {
		r.set(verdict.Deny, verdict.DeniedIPRange)
	}
	p.judgePort(port, r)
}

// literalsAround returns the lines whose range holds an address, or the IPv4 address that it spells.
func (g *Group) literalsAround(f *forms) (found []*Literal) {
	spellings := f.addrs[:1]
	if f.translated {
		spellings = f.addrs[:2]
	}
	for _, addr := range spellings {
		for _, places := range g.literalsAt.Supernets(netip.PrefixFrom(addr, addr.BitLen())) {
			for _, i := range places {
				found = append(found, &g.Literals[i])
			}
		}
	}
	return found
}

// opens reports whether the line lets an address in its range be dialled.
func (l *Literal) opens(f *forms) bool {
	for _, form := range f.judged() {
		r := withheldRange(form)
		if r != nil && (r.Kind != Private && r.Kind != Loopback || !within(l.Prefix, r.Prefix) || !l.Prefix.Contains(form)) {
			return false
		}
	}
	return true
}

// CanOpen reports whether an allow_literal line for just this address would open it.
func (p *Profile) CanOpen(addr netip.Addr) bool {
	forms := unwrap(addr.Unmap(), p.nat64)
	line := Literal{Prefix: netip.PrefixFrom(forms.addrs[0], forms.addrs[0].BitLen())}
	return line.opens(&forms) && !p.deniesRange(&forms, new(verdict.Rule))
}
