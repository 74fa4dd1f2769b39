package engine

import (
	"net/netip"
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// answerSpecial answers the special-use names that a resolver must not send upstream, and
// reports whether host is one. Others, such as .test and .local, are in use on private networks.
func answerSpecial(host string, v *Verdict) bool {
	within := func(zone verdict.Host) bool { return verdict.Host(host) == zone || verdict.Host(host).Under(zone) }
	switch {
	case within("onion"), within("invalid"): // RFC 7686 and RFC 6761
		v.deny(verdict.NoSuchHost, v.Rule)
	case !within("resolver.arpa"):
		return false
	// Upstream would name its own encrypted resolver, a way around the guard. RFC 9462 asks for an empty answer.
	case v.Kind == ForVerdict || v.Kind == ForTarget:
		v.deny(verdict.NoSuchHost, v.Rule)
	}
	return true
}

// answerReverse turns the denial of a reverse lookup into the name that the client
// asked, if it got the address by allow_private and still would. Kerberos needs that.
func (e *Engine) answerReverse(f *facts, v *Verdict) {
	addr, ok := parseReverse(v.Host)
	if !ok || v.Kind != ForRecords || v.Reason != verdict.DomainNotAllowed && v.Reason != verdict.PrivateIPRange {
		return
	}
	given, _ := e.Given(v.Client, addr, 0, f.now)
	if given == nil {
		return
	}
	var s policy.Screening
	v.Rules.Screen(given.Basis.Host, addr, &s)
	if s.Reason != "" || s.Range == nil {
		return
	}
	reason, rule := v.Reason, v.Rule
	v.judgeName(v.Rules, given.Basis.Host, 0)
	if v.Denied() {
		v.deny(reason, rule)
		return
	}
	v.Pointer, v.Rule = given.Basis.Host, s.Rule
}

// parseReverse returns the address that a name under in-addr.arpa or ip6.arpa stands for, if it is a whole one.
func parseReverse(name string) (netip.Addr, bool) {
	var addr [16]byte
	if labels, ok := strings.CutSuffix(name, ".in-addr.arpa"); ok && strings.Count(labels, ".") == 3 {
		reversed, err := netip.ParseAddr(labels)
		if err != nil || !reversed.Is4() {
			return netip.Addr{}, false
		}
		b := reversed.As4()
		return netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]}), true
	}
	labels, ok := strings.CutSuffix(name, "ip6.arpa")
	if !ok || len(labels) != 4*len(addr) {
		return netip.Addr{}, false
	}
	for i := range 2 * len(addr) {
		nibble, err := strconv.ParseUint(labels[2*i:2*i+1], 16, 4)
		if err != nil || labels[2*i+1] != '.' {
			return netip.Addr{}, false
		}
		addr[len(addr)-1-i/2] |= byte(nibble) << (i % 2 * 4)
	}
	return netip.AddrFrom16(addr), true
}
