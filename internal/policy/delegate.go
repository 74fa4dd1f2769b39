package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The limits of one EgressPolicy.
const (
	MaxRequestRules = 1000 // of allow, and of deny
	MaxRuleLen      = 512  // bytes
)

// delegation is the delegate lines of a profile.
type delegation struct {
	anyPublic bool
	rules     AllowSet
}

// AddDelegate adds one word of a delegate line: any, NAME[:PORTS] or @PRESET.
func (s *ProfileSpec) AddDelegate(word string, at verdict.Origin) error {
	if strings.EqualFold(word, "any") {
		s.delegation.anyPublic = true
		return nil
	}
	if strings.HasPrefix(strings.ToLower(word), "any:") {
		return errors.New("any takes no ports, since it has those of the profile: for another port, name the hosts, as in git.example.com:22")
	}
	patterns, err := ParseAllow(word)
	for _, pattern := range patterns {
		s.delegation.rules.Add(pattern, nil, at)
	}
	return err
}

// Delegates reports whether some profile has a delegate line.
func (s *Spec) Delegates() bool {
	return slices.ContainsFunc(s.Profiles, func(p *ProfileSpec) bool { return p.delegation.anyPublic || p.delegation.rules.Len() > 0 })
}

// Request is the rules of one EgressPolicy, as their author wrote them.
type Request struct {
	// Source names the object in the rules that come of it, as in "EgressPolicy/team-a/coders".
	Source      string
	Allow, Deny []string
}

// Extension is what one Request adds to one profile.
type Extension struct {
	// Refused names each rule, or part of one, that was left out.
	Refused []Refusal

	source string
	allow  AllowSet
	deny   DenySet
	claims []claim
}

// Refusal is a rule of a Request that does not count, or not on all its ports.
type Refusal struct {
	Directive verdict.Directive // allow or deny
	Index     int               // the rule's place in that list, from 0
	Word      string            // the rule as it was written
	Reason    RefusalReason
	Text      string // what was left out and why
}

// RefusalReason is the kind of a Refusal.
type RefusalReason string

// The reasons.
const (
	Invalid      RefusalReason = "Invalid"
	NotDelegated RefusalReason = "NotDelegated"
	NotServed    RefusalReason = "NotServedByGateway"
	Denied       RefusalReason = "Denied"
)

func (e *Extension) refuse(directive verdict.Directive, index int, word string, reason RefusalReason, text string) {
	e.Refused = append(e.Refused, Refusal{directive, index, fmt.Sprintf("%.*s", MaxRuleLen, word), reason, text})
}

// Review returns what a request may add to the profile. The gateway is nil if the
// guard has none. A rule's line number is its place in the request's list.
func (p *Profile) Review(r Request, gateway *Gateway) *Extension {
	e := &Extension{source: r.Source}
	for i, word := range e.bounded(verdict.RuleDeny, r.Deny) {
		pattern, err := parseBounded(word, ParseDenyPattern)
		if err != nil {
			var named error
			if pattern, named = parseBounded(word, deniedHost); named != nil {
				e.refuse(verdict.RuleDeny, i, word, Invalid, err.Error())
				continue
			}
			e.refuse(verdict.RuleDeny, i, word, Invalid, fmt.Sprintf("a deny rule is a name alone, so all of %s is denied: write just that", pattern))
		}
		e.deny.Add(pattern, verdict.Origin{File: r.Source, Line: i + 1})
	}
	for i, word := range e.bounded(verdict.RuleAllow, r.Allow) {
		refuse := func(reason RefusalReason, text string) { e.refuse(verdict.RuleAllow, i, word, reason, text) }
		patterns, err := parseBounded(word, ParseAllow)
		if err != nil {
			refuse(Invalid, err.Error())
		}
		for _, pattern := range patterns {
			if p.Denies(pattern.Sample(), new(verdict.Rule)) {
				refuse(Denied, fmt.Sprintf("the profile denies %s, and deny always wins", Pattern{Reach: pattern.Reach, Host: pattern.Host}))
				continue
			}
			ports := p.delegatedPorts(pattern, refuse)
			if gateway != nil && !p.Direct {
				web := shared(ports, verdict.WebPorts())
				e.claim(claim{pattern.Host, web, p.servedPorts(pattern, without(ports, web), gateway, e, refuse), i, word})
				ports = web
			}
			if len(ports) == 0 {
				continue
			}
			if pattern.Ports != nil || !slices.Equal(ports, p.ports) {
				pattern.Ports = ports
			}
			e.allow.Add(pattern, nil, verdict.Origin{File: r.Source, Line: i + 1})
		}
	}
	if len(r.Deny) > MaxRequestRules {
		e.allow, e.claims = AllowSet{}, nil // The deny rules that were cut may be the exceptions to these.
	}
	return e
}

// deniedHost reads the name in a URL or before ports. Nothing stops an EgressPolicy with such a
// deny rule from taking effect, and to leave the rule out would allow what its author meant to deny.
func deniedHost(word string) (Pattern, error) {
	if _, rest, isURL := strings.Cut(word, "://"); isURL {
		word = rest
	}
	if end := strings.IndexAny(word, ":/"); end >= 0 {
		word = word[:end]
	}
	return ParseDenyPattern(word)
}

// bounded returns the words up to the limit, and refuses the rest as one.
func (e *Extension) bounded(directive verdict.Directive, words []string) []string {
	if len(words) <= MaxRequestRules {
		return words
	}
	text := fmt.Sprintf("this rule and all after it are left out, since a policy has %d %s rules at most", MaxRequestRules, directive)
	if directive == verdict.RuleDeny {
		text += ", and so is every allow rule"
	}
	e.refuse(directive, MaxRequestRules, words[MaxRequestRules], Invalid, text)
	return words[:MaxRequestRules]
}

func parseBounded[T any](word string, parse func(string) (T, error)) (parsed T, err error) {
	if len(word) > MaxRuleLen {
		return parsed, fmt.Errorf("the rule is longer than %d bytes", MaxRuleLen)
	}
	return parse(word)
}

// delegatedPorts returns those of a pattern's ports for which a delegate line covers all its names.
func (p *Profile) delegatedPorts(pattern Pattern, refuse func(RefusalReason, string)) verdict.Ports {
	wanted := p.portsOf(pattern)
	var delegated verdict.Ports
	public := p.isPublic(pattern)
	if p.delegation.anyPublic && public {
		delegated = p.ports
	}
	p.delegation.rules.match(pattern.Sample(), func(rule *allowRule) {
		delegated = delegated.Union(rule.portsOr(p.ports))
	})
	names := Pattern{Reach: pattern.Reach, Host: pattern.Host}
	switch left := without(wanted, delegated); {
	case len(left) == 0:
	case len(shared(wanted, delegated)) > 0:
		counts := Pattern{Reach: pattern.Reach, Host: pattern.Host, Ports: shared(wanted, delegated)}
		refuse(NotDelegated, fmt.Sprintf("the profile does not delegate %s on port %s, so the rule counts as %s: write that", names, left, counts))
	case len(delegated) > 0:
		refuse(NotDelegated, fmt.Sprintf("the profile does not delegate %s on port %s, only on %s", names, left, delegated))
	case p.delegation.anyPublic:
		refuse(NotDelegated, fmt.Sprintf("the profile delegates any public name, but %s is or covers an internal one", names))
	default:
		refuse(NotDelegated, fmt.Sprintf("no delegate line of the profile covers %s", names))
	}
	return shared(wanted, delegated)
}

// internalZones are set aside for private networks (RFC 6761, RFC 6762, RFC 8375, and ICANN for "internal").
var internalZones = []verdict.Host{"arpa", "internal", "local", localhost}

// isPublic reports whether all that a pattern matches are public names. An allow
// rule overrides a search suffix, and adds its ports to a host under
// allow_private, so "delegate any" must reach neither.
func (p *Profile) isPublic(pattern Pattern) bool {
	if pattern.Host.Parent() == "" || slices.ContainsFunc(internalZones, pattern.Host.Under) {
		return false
	}
	for _, suffix := range p.search {
		if pattern.overlaps(Pattern{Reach: AnyDepth, Host: suffix.Host}) {
			return false
		}
	}
	for _, g := range p.groups {
		for _, i := range g.Allow.private {
			if pattern.overlaps(g.Allow.rules[i].names()) {
				return false
			}
		}
	}
	return true
}

// Extend returns the profile with the rules of extensions that it reviewed, the oldest first. It shares their sets of rules.
func (p *Profile) Extend(extensions ...*Extension) *Profile {
	if len(extensions) == 0 {
		return p
	}
	extended := *p
	extended.added, extended.deny, extended.soleHosts = slices.Clone(p.added), slices.Clone(p.deny), new(sync.Map)
	if won := settle(extensions); won.Len() > 0 {
		extended.added = append(extended.added, won)
	}
	for _, e := range extensions {
		if e.allow.Len() > 0 {
			extended.added = append(extended.added, &e.allow)
		}
		if e.deny.Len() > 0 {
			extended.deny = append(extended.deny, &e.deny)
		}
	}
	return &extended
}
