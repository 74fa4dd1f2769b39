package suggest

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Suggestion is the rule that would allow what was asked of one host, or the reason why there is none.
type Suggestion struct {
	Group auditlog.Text // the profile, or the namespace under Options.ByNamespace
	Host  auditlog.Text // a name or an address

	// Directive and Args are empty if no rule can help. Args are printable ASCII with no quotes.
	Directive verdict.Directive
	Args      string // such as "git.example:22,443"
	// Ready says that this is an allow rule for a public name, which may be applied as it is.
	// Any other rule opens more than that, so a person must choose it.
	Ready bool
	Note  string // what to look at, or why there is no rule; printable ASCII

	Count    uint64         // decisions
	Blocked  uint64         // those of them that refused something
	Reason   verdict.Reason // of the latest refusal
	Resolved bool           // it was served at least once, though no rule names it
}

// Line returns the rule as a line of the guard block, or "".
func (s Suggestion) Line() string { return strings.TrimSpace(string(s.Directive) + " " + s.Args) }

// Flag returns the rule as a flag of "dnsguard run", quoted for a shell, or "".
func (s Suggestion) Flag() string {
	switch s.Directive {
	case "":
		return ""
	case verdict.RuleAllow:
		return "-allow " + s.Args
	default:
		return "-rule '" + s.Line() + "'"
	}
}

// For returns the suggestion for one decision that is not a plain "allow".
func For(e *auditlog.Entry) Suggestion {
	var h host
	h.see(e)
	if e.Reason == verdict.PortNotAllowed && e.Matched().Directive == verdict.RulePorts {
		// No rule names this host yet, and its first must not take the web's ports away.
		h.unnamed, h.lookedUp, h.connected = true, true, false
	}
	s := h.suggestion(auditlog.Keep(cmp.Or(e.Host, e.Address)))
	s.Group = auditlog.Keep(e.Profile)
	return s
}

func (h *host) suggestion(name auditlog.Text) Suggestion {
	s := Suggestion{Host: name, Count: h.count, Blocked: h.blocked, Reason: h.reason, Resolved: h.resolved}
	if addr, err := netip.ParseAddr(string(name)); err == nil && addr.Zone() == "" {
		h.suggestLiteral(&s, addr.Unmap())
		return s
	}
	// A wildcard or a port in a host is a stranger's text, never a rule.
	if !verdict.IsHost(string(name)) || verdict.Host(name).Numeric() {
		s.Note = "it is not a host name"
		return s
	}
	pattern := config.NameArg(policy.Pattern{Host: verdict.Host(name), Ports: h.rulePorts()}.String())
	switch {
	case strings.HasSuffix("."+string(name), ".localhost"):
		s.Note = "no rule allows localhost by name: allow_literal opens 127.0.0.1"
	case h.barred != "" && h.resolved:
		s.Note = "it was also refused as " + string(h.barred)
	case h.barred == verdict.PrivateIPRange:
		h.suggestPrivate(&s, pattern)
	case h.barred != "":
		s.Note = "a deny rule covers it, and wins over every allowance"
	case h.reason == verdict.SearchSuffix:
		suggestService(&s, pattern)
	case h.scanned:
		s.Directive, s.Args, s.Note = verdict.RuleAllow, pattern, fmt.Sprintf("over %d ports were tried, as in a scan", maxPorts)
	case h.wanted:
		s.Directive, s.Args, s.Ready, s.Note = verdict.RuleAllow, pattern, true, h.note()
	default:
		s.Note = cmp.Or(noRuleFor[h.reason], "no rule changes this refusal")
	}
	return s
}

// noRuleFor explains the refusals of a name that no allowance ends.
var noRuleFor = map[verdict.Reason]string{
	verdict.ClientNotAllowed: "the client matches no profile: add it to a from line",
	verdict.QtypeBlocked:     "this type of query is never answered",
	verdict.NoServerName:     "the connection gave no name, or ech deny refused it: only allow_literal for its address lets it through",
	verdict.AmbiguousHost:    "several hosts are allowed on this port of the gateway: use the proxy",
}

func (h *host) note() string {
	var notes []string
	if h.srv {
		notes = append(notes, "SRV")
	}
	if !h.resolved && h.reason == verdict.DomainNotAllowed {
		notes = append(notes, "look: it was refused")
	}
	if ports := h.unusualPorts(); len(ports) > 0 {
		notes = append(notes, "look: opens port "+ports.String())
	}
	return strings.Join(notes, "; ")
}

func (h *host) suggestPrivate(s *Suggestion, pattern string) {
	var ranges []string
	for _, addr := range h.withheld {
		switch kind, form := policy.KindOf(addr); kind {
		case policy.Public:
		case policy.Private:
			ranges = append(ranges, netip.PrefixFrom(form, form.BitLen()).String())
		default:
			s.Note = "no name may resolve to " + form.String()
			return
		}
	}
	if len(ranges) == 0 {
		s.Note = `it leads to an address that is not public: see "dnsguard explain"`
		return
	}
	slices.Sort(ranges)
	s.Directive, s.Args, s.Note = verdict.RuleAllowPrivate, pattern+" "+strings.Join(slices.Compact(ranges), " "), "a private host"+portHint(pattern)
}

func portHint(pattern string) string {
	if strings.Contains(pattern, ":") {
		return ""
	}
	return "; add :PORT unless it is 80 or 443"
}

func suggestService(s *Suggestion, pattern string) {
	if _, err := policy.ParseService(pattern); err != nil {
		s.Note = "it lies under a search suffix: if it is meant, allow_private opens it"
		return
	}
	s.Directive, s.Args, s.Note = verdict.RuleAllowService, pattern, "a Service"+portHint(pattern)
}

func (h *host) suggestLiteral(s *Suggestion, addr netip.Addr) {
	switch kind, _ := policy.KindOf(addr); {
	case kind == policy.Metadata || kind == policy.Reserved:
		s.Note = "it is a metadata, link-local or reserved address"
	case h.barred == verdict.DeniedIPRange:
		s.Note = "deny_cidr covers it, and wins over every allowance"
	case h.reason == verdict.ClientNotAllowed:
		s.Note = noRuleFor[h.reason]
	default:
		h.unnamed = false // A literal always states its ports.
		s.Directive, s.Args = verdict.RuleAllowLiteral, strings.TrimSpace(addr.String()+" "+h.rulePorts().String())
		s.Note = "a bare address"
	}
}
