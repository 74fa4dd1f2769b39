package suggest

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// maxPorts is above what a program needs of one host. More is a scan.
	maxPorts = 16
	// maxAddrs is how many addresses of a private host a rule lists.
	maxAddrs = 16
)

// bars are the reasons that keep a host from getting an allow rule, wherever in the log they stand.
var bars = []verdict.Reason{verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.DomainDenied}

// host is what the decisions show of a name or an address that the rules do not wholly allow.
// Times are in nanoseconds since 1970.
type host struct {
	count, blocked uint64
	reason         verdict.Reason // of the latest refusal
	barred         verdict.Reason

	unnamed   bool // no rule allows the name itself
	unnamedAt int64
	wanted    bool // an allow rule would have changed a decision
	resolved  bool // it was served, though no rule names it
	lookedUp  bool // its addresses were asked for
	connected bool // the guard sees its connections, and so its ports
	srv       bool

	ports    []port
	scanned  bool
	withheld []netip.Addr // the answers for which it was refused
}

type port struct {
	number  uint16
	refused bool
	at      int64
}

// wantsRule reports whether a decision that no allow rule made is one that such a rule would make.
func wantsRule(e *auditlog.Entry) bool {
	return e.Outcome == verdict.Allow || e.Reason == verdict.DomainNotAllowed || e.Reason == verdict.PortNotAllowed
}

func (h *host) see(e *auditlog.Entry) {
	at := e.Time.UnixNano()
	h.count += e.Count
	if e.Outcome == verdict.Deny || e.Outcome == verdict.Strip {
		h.blocked += e.Count
		if h.reason != e.Reason {
			h.reason = verdict.Reason(auditlog.Keep(string(e.Reason)))
		}
	} else {
		h.resolved = true
	}
	if bar := slices.Index(bars, e.Reason); bar >= 0 {
		h.barred = bars[bar]
	}
	if e.Reason != verdict.PortNotAllowed {
		h.unnamed, h.unnamedAt = true, max(h.unnamedAt, at)
	}
	h.lookedUp = h.lookedUp || e.Qtype == "A" || e.Qtype == "AAAA"
	h.connected = h.connected || e.IsConnection()
	h.wanted = h.wanted || wantsRule(e)
	h.srv = h.srv || e.Qtype == "SRV"
	if e.Port != 0 {
		h.seePort(port{e.Port, e.Reason == verdict.PortNotAllowed, at})
	}
	if e.Reason == verdict.PrivateIPRange {
		h.seeWithheld(e.Resolved)
	}
}

func (h *host) seePort(p port) {
	i, known := slices.BinarySearchFunc(h.ports, p, func(a, b port) int { return cmp.Compare(a.number, b.number) })
	switch {
	case known:
		h.ports[i] = port{p.number, p.refused || h.ports[i].refused, max(p.at, h.ports[i].at)}
	case len(h.ports) == maxPorts:
		h.scanned = true
	default:
		h.ports = slices.Insert(h.ports, i, p)
	}
}

func (h *host) seeWithheld(resolved []string) {
	for _, text := range resolved {
		addr, err := netip.ParseAddr(text)
		if err == nil && len(h.withheld) < maxAddrs && !slices.Contains(h.withheld, addr) {
			h.withheld = append(h.withheld, addr.WithZone(""))
		}
	}
}

func (h *host) needsRule() bool { return h.unnamed || len(h.ports) > 0 }

// rulePorts returns the ports that a rule must state, or nil if the usual ones do.
func (h *host) rulePorts() (ports verdict.Ports) {
	if h.unnamed && len(h.unusualPorts()) == 0 {
		return nil
	}
	for _, p := range h.ports {
		ports = ports.Add(verdict.Ports{{First: p.number, Last: p.number}})
	}
	if h.unnamed && h.lookedUp && !h.connected {
		// A guard that sees no connections cannot tell whether the lookups were for the web.
		ports = ports.Union(verdict.WebPorts())
	}
	return ports
}

// unusualPorts returns the ports that were refused, or are not the web's.
func (h *host) unusualPorts() (ports verdict.Ports) {
	for _, p := range h.ports {
		if p.refused || !verdict.IsWebPort(p.number) {
			ports = ports.Add(verdict.Ports{{First: p.number, Last: p.number}})
		}
	}
	return ports
}
