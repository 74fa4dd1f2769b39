package engine

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// scratchVerdicts spares each connection a Verdict's memory. A Route copies what it keeps.
var scratchVerdicts = sync.Pool{New: func() any { return new(Verdict) }}

// routing is one connection while it is judged.
type routing struct {
	engine   *Engine
	settings *Settings
	client   Client
	conn     *verdict.Connection
	profile  *policy.Profile
	verdict  *Verdict
	route    *verdict.Route
}

// Route is the one decision on a connection, whichever way it came in. On ports 80 and 443
// of a public address the name in the connection decides, and everywhere else the address.
func (e *Engine) Route(client Client, c *verdict.Connection) *verdict.Route {
	r := routing{engine: e, settings: e.Settings(), client: client, conn: c, route: new(verdict.Route)}
	r.verdict = scratchVerdicts.Get().(*Verdict)
	defer scratchVerdicts.Put(r.verdict)
	switch {
	case c.Evidence == verdict.TooMany:
		r.identify()
		r.refuse(verdict.Overloaded)
	case c.Evidence == verdict.Name && c.ECH && r.settings.Config.DenyECH:
		r.identify()
		r.refuse(verdict.NoServerName)
		r.route.Rule = verdict.Rule{Directive: "ech", Pattern: "deny", Origin: r.settings.Config.Lines["ech"]}
	case c.Evidence == verdict.Name:
		r.byName(c.Target)
	case c.Evidence == verdict.Unread && c.Way == verdict.WayGateway:
		r.byGatewayPort()
	case c.Evidence == verdict.Unread, c.Evidence == verdict.SSHBanner && c.Dialled.IsValid():
		r.byAddress()
	default:
		r.identify()
		r.refuse(verdict.NoServerName)
	}
	r.route.Qtype, r.route.Protocol, r.route.Address, r.route.Port = "", c.Protocol, c.Dialled, c.Target.Port
	return r.route
}

// identify notes who the client is, as far as that is known now.
func (r *routing) identify() Identity {
	who := r.settings.Identify(r.client)
	r.route.Client, r.route.Agent, r.profile = r.client.Addr, who.Agent, who.Profile
	if who.Profile != nil {
		r.route.Profile = who.Profile.Name
	}
	return who
}

// admit waits for a new pod to become known, and refuses a client that has no profile.
func (r *routing) admit() bool {
	who := r.identify()
	if who.Pending && r.engine.awaitIdentity(r.client) {
		r.settings = r.engine.Settings()
		who = r.identify()
	}
	if who.Profile == nil {
		r.refuse(verdict.ClientNotAllowed)
		r.route.Rule = who.Why
	}
	return who.Profile != nil
}

// refuse denies a connection that was not judged by a name, under the best name that there is for it.
func (r *routing) refuse(reason verdict.Reason) {
	c := r.conn
	r.route.Reason, r.route.Host = reason, c.Target.Name()
	if r.route.Host != "" || !c.Dialled.IsValid() {
		return
	}
	r.route.Host = c.Dialled.String()
	if given, _ := r.engine.Given(r.client.Addr, c.Dialled, c.Target.Port, time.Now()); given != nil {
		r.route.Host = string(given.Basis.Host)
	}
}

// byName judges a host as a verdict query would be, and leads to that host's own addresses.
func (r *routing) byName(target verdict.Target) {
	v := r.verdict
	r.engine.Judge(r.client, target, v)
	r.route.Decision, r.profile = v.Decision, v.Rules
	if v.Denied() {
		r.passUnresolved(target)
		return
	}
	if v.Entry != nil {
		r.route.Aliases = v.Entry.Aliases()
	}
	r.lead(target, v.Addrs)
	if r.conn.Way == verdict.WayProxy && verdict.IsWebPort(target.Port) {
		r.route.NeedsName = slices.ContainsFunc(r.route.Addrs, r.nameDecides)
	}
}

// byGatewayPort judges a connection of which only the port is known.
func (r *routing) byGatewayPort() {
	port := r.conn.Target.Port
	if r.route.NeedsName = verdict.IsWebPort(port); r.route.NeedsName || !r.admit() {
		return
	}
	switch host, ambiguous := r.profile.SoleHost(port); {
	case ambiguous:
		r.refuse(verdict.AmbiguousHost)
	case host == "":
		r.refuse(verdict.PortNotAllowed)
	default:
		r.byName(verdict.Target{Host: host, Port: port})
	}
}

// byAddress lets a client dial what allow_literal covers, or what the guard gave it for that port.
func (r *routing) byAddress() {
	if !r.admit() {
		return
	}
	addr, port := r.conn.Dialled, r.conn.Target.Port
	if r.route.NeedsName = r.conn.Evidence == verdict.Unread && verdict.IsWebPort(port) && r.nameDecides(addr); r.route.NeedsName {
		return
	}
	if r.isLiteral(addr) {
		r.byName(verdict.Target{Addr: addr, Port: port})
		return
	}
	given, allowed := r.engine.Given(r.client.Addr, addr, port, time.Now())
	switch {
	case given == nil:
		r.refuse(verdict.ConnectionBlocked)
	case !allowed && !r.settings.Config.Sandbox: // There, "dnsguard allow" may have opened the port since.
		r.refuse(verdict.PortNotAllowed)
	default:
		v := r.verdict
		judgeKnown(r.profile, given.Basis, port, v)
		r.route.Outcome, r.route.Reason, r.route.Rule = v.Outcome, v.Reason, v.Rule
		r.route.Host, r.route.Resolved, r.route.Aliases = string(given.Basis.Host), given.Basis.Addrs, given.Basis.Aliases
		if !v.Denied() {
			passed := slices.DeleteFunc(v.clean, func(a netip.Addr) bool { return !slices.Contains(given.Addrs, a) })
			r.lead(verdict.Target{Host: given.Basis.Host, Port: port}, passed)
		}
	}
}

// judgeKnown judges a host on a port by records that are at hand.
func judgeKnown(profile *policy.Profile, b grants.Basis, port uint16, v *Verdict) {
	profile.JudgeName(b.Host, port, &v.ruling)
	v.adopt()
	if !v.Denied() {
		screen(profile, b, len(b.Addrs), v)
	}
}

// nameDecides reports whether a connection to addr on a web port has to name an allowed host.
func (r *routing) nameDecides(addr netip.Addr) bool {
	return !r.profile.Withholds(addr) && !r.isLiteral(addr)
}

func (r *routing) isLiteral(addr netip.Addr) bool {
	var ruling policy.Ruling
	r.profile.JudgeLiteral(addr, r.conn.Target.Port, &ruling)
	return ruling.Outcome != verdict.Deny
}

// lead gives an allowed route those of its host's screened addresses that the proxy may dial, the dialled one first.
func (r *routing) lead(target verdict.Target, screened []netip.Addr) {
	route := r.route
	route.Literal, route.Addrs = target.Addr.IsValid(), make([]netip.Addr, 0, len(screened))
	var withheld verdict.Rule
	isService := route.Rule.Directive == verdict.RuleAllowService // Its range need not be a private one.
	for _, addr := range screened {
		switch {
		case r.conn.Way == verdict.WayGateway && (isService || r.profile.Withholds(addr)):
			// A Service would take the client for the guard.
			withheld = verdict.Rule{Directive: "gateway", Pattern: "dials only public addresses"}
		case r.engine.machine.has(addr) && !r.opensMachine(addr):
			withheld = verdict.Rule{Directive: verdict.RuleBaseline, Pattern: "the guard's own address"}
		case addr.Unmap() == r.conn.Dialled:
			route.Addrs = slices.Insert(route.Addrs, 0, addr)
		default:
			route.Addrs = append(route.Addrs, addr)
		}
	}
	if len(route.Addrs) == 0 {
		route.Outcome, route.Reason, route.Rule = verdict.Deny, verdict.PrivateIPRange, withheld
		return
	}
	if r.settings.Config.Via != nil && !isService && !slices.ContainsFunc(route.Addrs, r.profile.Withholds) {
		route.Via = r.engine.exceptions.viaFor(r.settings.Config.Via, target)
	}
}

// opensMachine reports whether the client may reach an address of the guard's own machine: only if it could without the proxy.
func (r *routing) opensMachine(addr netip.Addr) bool {
	return !r.settings.Config.Sandbox && r.engine.machine.has(r.client.Addr) && r.isLiteral(addr)
}

// passUnresolved leaves a name that upstream cannot resolve to the via proxy, as a network with no outside
// DNS needs. None of its addresses is screened then, so it has to be one that the operator wrote out.
func (r *routing) passUnresolved(target verdict.Target) {
	route, via := r.route, r.settings.Config.Via
	unresolved := route.Reason == verdict.NoSuchHost || route.Reason.Transient() && route.Reason != verdict.Overloaded
	if via == nil || !unresolved || route.Rule.Directive == verdict.RuleAllowPrivate {
		return
	}
	switch url := r.engine.exceptions.viaFor(via, target); {
	case url == nil:
	case r.profile.AllowsExactly(target.Host, target.Port):
		route.Outcome, route.Reason, route.Via = verdict.Allow, "", url
		route.NeedsName = r.conn.Way == verdict.WayProxy && verdict.IsWebPort(target.Port)
	default:
		route.Hint = "The guard cannot resolve this name, and only an allow rule for exactly this name lets it go on to the via proxy."
	}
}

// Revoked returns the denial of an allowed route, if the settings in force deny its host or the
// address in use, and otherwise nil. It asks upstream nothing, and does not care that a grant has ended.
func (e *Engine) Revoked(route *verdict.Route) *verdict.Route {
	who := e.Settings().Identify(Client{Addr: route.Client})
	if who.Pending {
		return nil // The pod is gone, or a new watch has not listed it yet.
	}
	v := scratchVerdicts.Get().(*Verdict)
	defer scratchVerdicts.Put(v)
	switch host := verdict.Host(route.Host); {
	case who.Profile == nil:
		v.deny(verdict.ClientNotAllowed, who.Why)
	case route.Literal:
		who.Profile.JudgeLiteral(route.Addrs[0], route.Port, &v.ruling)
		v.adopt()
	default:
		judgeKnown(who.Profile, grants.Basis{Host: host, Aliases: route.Aliases, Addrs: route.Resolved}, route.Port, v)
		if !v.Denied() {
			screen(who.Profile, grants.Basis{Host: host, Addrs: route.Addrs}, len(route.Addrs), v)
		}
	}
	if !v.Denied() {
		return nil
	}
	denial := &verdict.Route{Decision: route.Decision}
	denial.Outcome, denial.Reason, denial.Rule = verdict.Deny, v.Reason, v.Rule
	return denial
}
