package fence

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const (
	dnsPort = 53
	// dnsZone is the conntrack zone of the pod's queries over UDP.
	dnsZone = 53
	// guardMark is the conntrack mark of the UDP flows that the guard starts: "dnsg".
	guardMark = 0x646e7367

	// The fence judges what a program dialled, so it comes after conntrack (-200)
	// and ahead of any other table's NAT (-100), such as Docker's or a service mesh's.
	judgePriority    = -190
	redirectPriority = -180
)

// dockerResolver listens on a random port beside 53, and would answer without the guard.
var dockerResolver = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// housekeeping is the ICMPv6 that a link needs: multicast listener reports
// (131, 132, 143), router solicitation (133) and neighbour discovery (135, 136).
// Sending any of it takes NET_RAW.
var housekeeping = []byte{131, 132, 133, 135, 136, 143}

// The chains that no hook calls.
const (
	dialChain   = "dial"
	webChain    = "web"
	strayChain  = "stray"
	refuseChain = "refuse"
	rejectChain = "turn_away"
)

type chain struct {
	*nftables.Chain
	rules []rule
}

// newRuleset returns the table's chains.
func newRuleset(l layout) []chain {
	plain := func(name string) *nftables.Chain { return &nftables.Chain{Table: table, Name: name} }
	hooked := func(name string, kind nftables.ChainType, priority nftables.ChainPriority, policy nftables.ChainPolicy) *nftables.Chain {
		return &nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: nftables.ChainHookOutput, Priority: &priority, Policy: &policy}
	}
	return []chain{
		{hooked("separate", nftables.ChainTypeFilter, *nftables.ChainPriorityRaw, nftables.ChainPolicyAccept), separateRules(l)},
		// The policy keeps the pod closed if someone flushes the rules.
		{hooked("output", nftables.ChainTypeFilter, judgePriority, nftables.ChainPolicyDrop), outputRules(l)},
		{hooked("to_guard", nftables.ChainTypeNAT, redirectPriority, nftables.ChainPolicyAccept), redirectRules(l)},
		{plain(dialChain), dialRules(l)},
		{plain(webChain), webRules(l)},
		{plain(strayChain), strayRules(l)},
		{plain(refuseChain), refuseRules()},
		{plain(rejectChain), rejectRules()},
	}
}

// separateRules keeps the pod's queries in a conntrack zone of their own. The pod
// and the guard ask the same upstream from the same range of ports, and a UDP
// flow outlives its socket. In one zone, a query would now and then join a flow
// of the other's: the pod's would go past the guard, and the guard's back to itself.
func separateRules(l layout) []rule {
	rules := []rule{
		join(over(tcp), accept),
		join(over(udp), toPort(dnsPort), notUser(l.exempt.UID), setDNSZone),
	}
	if l.exempt.GID != 0 {
		rules = append(rules, join(over(udp), toPort(dnsPort), notGroup(l.exempt.GID), setDNSZone))
	}
	for _, r := range l.redirects {
		if r.transport == udp {
			rules = append(rules,
				join(over(udp), viaLoopback, to(r.to), setDNSZone),
				join(over(udp), viaLoopback, from(r.to), setDNSZone),
				join(viaLoopback, unreachable(r.to), setDNSZone)) // so that a query to a dead guard fails at once
		}
	}
	return rules
}

// outputRules passes all that is not a new connection of the pod's.
func outputRules(l layout) []rule {
	rules := []rule{
		join(over(tcp), notOpening, invalid, goTo(strayChain)),
		// Only a SYN starts a connection. Going by that, not by conntrack, spares the
		// connections that are older than the table or have been idle for days.
		join(over(tcp), notOpening, accept),
	}
	for _, proxy := range l.Proxies {
		// A connection that was not redirected there would make the proxy dial itself.
		rules = append(rules, join(over(tcp), to(proxy), goTo(refuseChain)))
	}
	rules = append(rules,
		join(over(udp), fromGuard(l.exempt), direction(original), setMark(guardMark)),
		join(fromGuard(l.exempt), accept),
		join(over(tcp), goTo(dialChain)),
		join(direction(reply), accept),
		// The mark keeps the pod from taking over a flow whose socket the guard has closed.
		join(established, notMarked(guardMark), accept),
		join(over(udp), goTo(dialChain)),
		join(in(ipv4), over(unix.IPPROTO_IGMP), accept),
	)
	for _, kind := range housekeeping {
		rules = append(rules, join(in(ipv6), over(ipv6.icmp), icmpType(kind), accept))
	}
	return append(rules, goTo(refuseChain))
}

// dialRules judges a new TCP or UDP connection.
func dialRules(l layout) []rule {
	var rules []rule
	for _, r := range l.redirects {
		// NAT sees only the first packet of a flow, so port 53 is open to that one and to flows that it redirected.
		query := join(over(r.transport), toPort(dnsPort), in(familyOf(r.to.Addr())))
		rules = append(rules, join(query, firstPacket, accept), join(query, redirected, accept))
	}
	rules = append(rules, join(toAddr(dockerResolver), goTo(refuseChain)))
	for _, listener := range l.Listeners {
		rules = append(rules, join(toListener(listener), accept))
	}
	rules = append(rules, join(toPort(dnsPort), goTo(refuseChain)))
	for _, open := range l.Open {
		rules = append(rules, join(over(tcp), toListener(open), accept))
	}
	for _, f := range families {
		rules = append(rules, join(literal(f), accept), join(proxied(f), goTo(webChain)))
	}

	// Single ports and "*" are the usual grants, so they are looked up first.
	for _, f := range families {
		rules = append(rules, join(granted(f, 0), accept), join(granted(f, portBits), accept))
	}
	for _, f := range families {
		for width := 1; width < portBits; width++ {
			rules = append(rules, join(granted(f, width), accept))
		}
	}
	return append(rules, goTo(refuseChain))
}

// webRules passes a connection to a proxied port only if it is going to be redirected.
func webRules(l layout) []rule {
	var rules []rule
	for _, proxy := range l.Proxies {
		dial := join(over(tcp), in(familyOf(proxy.Addr())))
		// What is left has met the conntrack entry of a connection that the proxy made
		// from the same port. That entry ends within seconds, and the SYN is sent again.
		rules = append(rules, join(dial, firstPacket, accept), join(dial, redirected, accept), join(dial, discard))
	}
	return append(rules, goTo(refuseChain))
}

// strayRules judges a TCP segment that conntrack does not know, and so cannot redirect. A program
// could wait for the entry of a redirected connection to end, and then send data to the address that it dialled.
func strayRules(l layout) []rule {
	rules := []rule{join(fromGuard(l.exempt), accept), join(toPort(dnsPort), discard)}
	for _, f := range families {
		rules = append(rules, join(literal(f), accept), join(proxied(f), discard))
	}
	return append(rules, accept)
}

func redirectRules(l layout) []rule {
	rules := []rule{join(fromGuard(l.exempt), accept)}
	for _, r := range l.redirects {
		rules = append(rules, join(in(familyOf(r.to.Addr())), over(r.transport), toPort(dnsPort), redirectTo(r.to)))
	}
	for _, open := range l.Open {
		rules = append(rules, join(toListener(open), accept))
	}
	for _, proxy := range l.Proxies {
		f := familyOf(proxy.Addr())
		rules = append(rules, join(literal(f), accept), join(over(tcp), proxied(f), redirectTo(proxy)))
	}
	return rules
}

// refuseRules reports a connection to the guard, or past the rate counts it.
func refuseRules() []rule {
	limit := &expr.Limit{Type: expr.LimitTypePkts, Rate: reportsPerSecond, Unit: expr.LimitTimeSecond, Burst: reportBurst}
	report := &expr.Log{Key: 1 << unix.NFTA_LOG_GROUP, Group: logGroup}
	count := &expr.Objref{Type: unix.NFT_OBJECT_COUNTER, Name: unseenCounter().Name}
	return []rule{join(rule{limit, report}, goTo(rejectChain)), join(rule{count}, goTo(rejectChain))}
}

// rejectRules makes the program's call fail at once.
func rejectRules() []rule {
	return []rule{
		join(over(tcp), rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}),
		{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_ADMIN_PROHIBITED}},
	}
}

func join(parts ...rule) rule { return slices.Concat(parts...) }
