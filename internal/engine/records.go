package engine

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// screenRecords decides a question of a type other than A and AAAA, whose name is allowed.
func (e *Engine) screenRecords(f *facts, profile *policy.Profile, v *Verdict) need {
	var s policy.Screening
	if strings.HasSuffix(v.Host, ".arpa") {
		if addr, err := netip.ParseAddr(dnsutil.ExtractAddressFromReverse(v.Host + ".")); err == nil {
			if profile.Screen(verdict.Host(v.Host), addr, &s); s.Reason != "" {
				return v.deny(s.Reason, s.Rule)
			}
		}
	}
	answer := f.relayed
	if answer == nil {
		return relay
	}
	for _, name := range answer.Chain {
		if deniesAlias(profile, name, v) {
			return nothing
		}
	}
	if answer.Status != cache.Answered {
		return v.deny(failure(answer.Status), v.Rule)
	}
	for _, rr := range answer.Records {
		if alias, ok := rr.(*dns.CNAME); ok && deniesAlias(profile, strings.ToLower(strings.TrimSuffix(alias.Target, ".")), v) {
			return nothing
		}
		if slices.ContainsFunc(addressesIn(rr), func(ip net.IP) bool {
			addr, ok := netip.AddrFromSlice(ip)
			if ok {
				profile.Screen(verdict.Host(v.Host), addr.Unmap(), &s)
			}
			return ok && s.Reason != ""
		}) {
			v.strip(&s)
			continue
		}
		v.Records = append(v.Records, withoutHints(rr))
	}
	if len(v.Records) > 0 {
		v.Chain, v.TTL = answer.Chain, e.Store.Clamp(answer.TTL)
	}
	return nothing
}

// addressesIn returns the addresses in the rare types that carry some.
func addressesIn(rr dns.RR) (ips []net.IP) {
	switch rr := rr.(type) {
	case *dns.IPSECKEY:
		return append(ips, rr.GatewayAddr)
	case *dns.AMTRELAY:
		return append(ips, rr.GatewayAddr)
	case *dns.L32:
		return append(ips, rr.Locator32)
	case *dns.APL:
		for _, prefix := range rr.Prefixes {
			ips = append(ips, prefix.Network.IP)
		}
	}
	return ips
}

// withoutHints returns a copy of the record. An HTTPS or SVCB record loses its
// address hints, which a client would dial without asking for A or AAAA.
func withoutHints(rr dns.RR) dns.RR {
	rr = dns.Copy(rr)
	var service *dns.SVCB
	switch rr := rr.(type) {
	case *dns.SVCB:
		service = rr
	case *dns.HTTPS:
		service = &rr.SVCB
	default:
		return rr
	}
	isHint := func(key dns.SVCBKey) bool { return key == dns.SVCB_IPV4HINT || key == dns.SVCB_IPV6HINT }
	service.Value = slices.DeleteFunc(service.Value, func(value dns.SVCBKeyValue) bool {
		if mandatory, ok := value.(*dns.SVCBMandatory); ok {
			mandatory.Code = slices.DeleteFunc(mandatory.Code, isHint)
			return len(mandatory.Code) == 0
		}
		return isHint(value.Key())
	})
	return rr
}
