package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/kube/api"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/presets"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// toAllowLabel marks a row that is a line of the guard block.
const toAllowLabel = "to allow"

func toAllow(line string) row { return row{toAllowLabel, line} }
func note(text string) row    { return row{"note", text} }

var fakeAddresses = netip.MustParsePrefix("198.18.0.0/15")

// advise says what line would allow the target, or why none can.
func advise(e *explanation) []row {
	v := &e.verdict
	switch {
	case e.profile == nil && v.Rule.Directive == verdict.RulePod:
		return []row{note("a client is known by its address alone, so it is refused until exactly one pod has that address")}
	case e.profile == nil:
		return []row{note("no profile takes this pod: give it or its namespace the labels that one selects")}
	case v.Reason == verdict.DomainDenied && v.Rule.File == "":
		return adviseLocalhost(e)
	case v.Reason == verdict.DomainDenied || v.Reason == verdict.DeniedIPRange:
		return []row{note(string(v.Rule.Directive) + " wins over every allowance: remove or narrow " + placeOf(v.Rule))}
	case v.Reason == verdict.PrivateIPRange:
		return advisePrivate(e)
	case v.Outcome == verdict.Allow:
		return adviseAllowed(e)
	case v.Entry != nil && v.Denied() || v.Reason.Transient():
		return nil
	case e.target.Addr.IsValid():
		return adviseAddress(e)
	case v.Reason == verdict.SearchSuffix || v.Rule.Directive == verdict.RuleAllowService:
		return adviseInternal(e)
	default:
		return adviseName(e)
	}
}

func placeOf(rule verdict.Rule) string {
	if object, ok := strings.CutPrefix(rule.File, api.Kind+"/"); ok {
		return fmt.Sprintf("%s[%d] of the %s %s", rule.Directive, rule.Line-1, api.Kind, object)
	}
	return "the rule at " + rule.Origin.String()
}

func adviseLocalhost(e *explanation) []row {
	if e.verdict.Entry != nil {
		return []row{note("localhost is always denied, also as the target of a CNAME")}
	}
	return []row{
		note("localhost is always denied as a name: allow its addresses, and have the program use those"),
		toAllow(literalLine(netip.AddrFrom4([4]byte{127, 0, 0, 1}), e.target.Port)),
		toAllow(literalLine(netip.IPv6Loopback(), e.target.Port)),
		note("under dnsguard run a command's own localhost is open, and -host-port leads to the host's"),
	}
}

// adviseAllowed names what may still keep a client from a host that the rules allow.
func adviseAllowed(e *explanation) (rows []row) {
	if e.gateway != nil && e.gateway.Denied() {
		rows = adviseGateway(e, e.gateway.Reason)
	}
	if conf := e.settings.Config; conf.DenyECH && e.target.Host != "" && (e.target.Port == 0 || e.target.Port == verdict.HTTPSPort) {
		rows = append(rows, note(fmt.Sprintf("ech deny (%s) refuses a TLS hello with ECH as no_server_name, and Chromium always sends one", conf.Lines["ech"])))
	}
	return rows
}

func adviseGateway(e *explanation, reason verdict.Reason) []row {
	const otherWays = "have the client use proxy, or make its profile direct"
	switch reason {
	case verdict.ConnectionBlocked:
		return []row{note(fmt.Sprintf("add port %d to the gateway line at %s, or %s", e.target.Port, e.settings.Config.Lines["gateway"], otherWays))}
	case verdict.AmbiguousHost:
		return []row{note(fmt.Sprintf("a connection to port %d names no host, so the gateway needs the rules to allow one exact name there: leave one, %s", e.target.Port, otherWays))}
	default:
		return nil
	}
}

// adviseName is for a public name that no rule allows, or not on this port.
func adviseName(e *explanation) (rows []row) {
	if rule, near, ok := e.profile.Near(e.target.Host); ok && e.verdict.Reason == verdict.DomainNotAllowed {
		rows = append(rows, row{"near", rule.String() + nearMiss(near, e.target.Host)})
	}
	rows = append(rows, toAllow("allow "+pattern(e.target, e.profile)))
	if service.UnlistedByDefault(e.settings, policy.UnlistedAllow) {
		rows = append(rows, note(`add "unlisted allow" with it, since the first allow line denies every other name`))
	}
	if name := presetWith(e.target); name != "" {
		rows = append(rows, note(fmt.Sprintf("the preset %s has this host, and those that go with it", name)))
	}
	return append(rows, adviseGateway(e, gatewayObstacle(e))...)
}

// gatewayObstacle returns why the gateway would refuse the target even if a rule allowed it, or "".
func gatewayObstacle(e *explanation) verdict.Reason {
	gateway, port := e.settings.Config.GatewayRules(), e.target.Port
	if gateway == nil || e.profile.Direct || port == 0 || verdict.IsWebPort(port) {
		return ""
	}
	switch other, several := e.profile.SoleHost(port); {
	case !gateway.Ports.Contains(port):
		return verdict.ConnectionBlocked
	case several || other != "":
		return verdict.AmbiguousHost
	default:
		return ""
	}
}

// nearMiss says why a pattern does not cover a host, as it would in some other tools.
func nearMiss(near policy.Pattern, host verdict.Host) string {
	switch {
	case near.Host == host:
		return " covers the names below " + string(host) + ", but not that name itself"
	case near.Reach == policy.OneLabel:
		return " covers only one label more; **." + string(near.Host) + " would cover any depth"
	default:
		return " covers only that name; **." + string(near.Host) + " would cover those below it"
	}
}

// presetWith returns the @NAME of a preset that allows the target, or "".
func presetWith(target verdict.Target) string {
	for _, preset := range presets.All() {
		if slices.Contains(preset.Rules, target.String()) || verdict.IsWebPort(target.Port) && slices.Contains(preset.Rules, target.Name()) {
			return presets.Prefix + preset.Name
		}
	}
	return ""
}

func adviseInternal(e *explanation) (rows []row) {
	if e.profile.IsShortName(e.target.Host) {
		return []row{
			note("a pod's search list leads this name to the Service: add the line below only if a public host has the same name"),
			toAllow("allow " + pattern(e.target, e.profile)),
		}
	}
	if e.verdict.Reason == verdict.SearchSuffix {
		rows = append(rows, note("the name lies under a search suffix: if a stub resolver added that to an outside name, explain that name instead"))
	}
	if s, ok := e.settings.Policy.ServiceOf(e.target.Host); ok {
		return append(rows, toAllow("allow_service "+pattern(verdict.Target{Host: s.Host, Port: e.target.Port}, e.profile)))
	}
	return append(rows, toAllow("allow_private "+pattern(e.target, e.profile)+" CIDR"))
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
	return config.NameArg(p.String())
}

// adviseAddress is for a bare address. One that a program got from a lookup needs a rule on its host.
func adviseAddress(e *explanation) []row {
	addr, port := e.target.Addr.Unmap(), e.target.Port
	switch {
	case policy.IsMetadata(addr):
		return adviseMetadata(e, netip.AddrPortFrom(addr, port))
	case !e.profile.CanOpen(addr):
		return []row{note("no line opens this address: it is a link-local or reserved one, or deny_cidr covers it")}
	case e.owner != "":
		return adviseOwner(e)
	}
	rows := []row{toAllow(literalLine(addr, port))}
	if kind, _ := policy.KindOf(addr); kind != policy.Loopback {
		rows = append(rows, note("if a program looked this address up, explain its host and this port instead: a rule on the host follows it to new addresses"))
	}
	return rows
}

func adviseOwner(e *explanation) []row {
	host := verdict.Target{Host: e.owner, Port: e.target.Port}
	var ruling policy.Ruling
	e.profile.JudgeName(host.Host, host.Port, &ruling)
	if ruling.Outcome != verdict.Deny {
		return []row{note(fmt.Sprintf("the address belongs to %s, which is allowed: have the program use that name", host))}
	}
	// Ports add up over all the rules that match a name, so this also serves for an allow_private host.
	return []row{note("the address belongs to " + host.Name() + ", which is not allowed on this port"), toAllow("allow " + pattern(host, e.profile))}
}

func adviseMetadata(e *explanation, addr netip.AddrPort) []row {
	if addr.Port() == 0 {
		addr = netip.AddrPortFrom(addr.Addr(), verdict.HTTPPort)
	}
	switch conf := e.settings.Config; {
	case slices.Contains(conf.AllowMetadata, addr):
		return []row{note(fmt.Sprintf("allow_metadata opens %s in the fence; names, verdicts and the proxy still refuse it", addr))}
	case conf.Fence:
		return []row{note(fmt.Sprintf(`this is a cloud's metadata address; if the pod's workload identity needs it, "allow_metadata %s" opens it in the fence`, addr))}
	default:
		return []row{note("no line opens this address: it is a link-local or cloud metadata one")}
	}
}

func literalLine(addr netip.Addr, port uint16) string {
	line := "allow_literal " + addr.String()
	if port != 0 {
		line += " " + strconv.Itoa(int(port))
	}
	return line
}

func advisePrivate(e *explanation) []row {
	var private []string
	for _, addr := range e.verdict.Resolved {
		switch s := e.screen(addr); {
		case s.Reason == "":
		case s.Range == nil || s.Range.Kind == policy.Private && !e.profile.CanOpen(s.Form):
			return []row{note("deny_cidr covers " + addr.String() + ", and wins over every allowance")}
		case s.Range.Kind == policy.Private:
			private = append(private, netip.PrefixFrom(s.Form, s.Form.BitLen()).String())
		case fakeAddresses.Contains(s.Form):
			return []row{note("a VPN or proxy hands out 198.18.0.0/15 as fake addresses, which hide the real ones: forward to a resolver outside it")}
		case s.Range.Kind == policy.Loopback || s.Form.IsUnspecified():
			return []row{note("no name may resolve to " + s.Form.String() + ", which is this machine: blocklist zones and filtering resolvers answer so, and so does a rebinding attack")}
		default:
			return []row{note("no name may resolve to " + s.Form.String() + ", and no line changes that")}
		}
	}
	slices.Sort(private)
	return []row{toAllow("allow_private " + pattern(e.target, e.profile) + " " + strings.Join(slices.Compact(private), " "))}
}
