package policy

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/dnsguard/dnsguard/internal/presets"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Reach says which names a pattern stands for, by the wildcard that it starts with.
type Reach uint8

// The reaches.
const (
	Exact    Reach = iota // example.com
	OneLabel              // *.example.com
	AnyDepth              // **.example.com
	subtree               // a Service: its name and all below it
)

var wildcards = [...]string{Exact: "", OneLabel: "*.", AnyDepth: "**.", subtree: ""}

// Pattern is the NAME[:PORTS] of a rule.
type Pattern struct {
	Reach Reach
	Host  verdict.Host
	Ports verdict.Ports // nil: the profile's ports
	// FromPreset says that the rule's author wrote @NAME, and not this pattern.
	FromPreset bool
}

// String returns the pattern in its one spelling.
func (p Pattern) String() string {
	text := wildcards[p.Reach] + string(p.Host)
	if p.Ports != nil {
		text += ":" + p.Ports.String()
	}
	return text
}

// matches reports whether the reach takes in a name that has this many labels more than its host.
func (r Reach) matches(labels int) bool {
	return labels == int(r) || r == AnyDepth && labels > 0 || r == subtree
}

// has reports whether the pattern matches host.
func (p Pattern) has(host verdict.Host) bool {
	return (host == p.Host || host.Under(p.Host)) && p.Reach.matches(dotsIn(host)-dotsIn(p.Host))
}

// overlaps reports whether some name matches both patterns. If one does, so does the shortest name of one of them.
func (p Pattern) overlaps(other Pattern) bool {
	return p.has(other.shortest()) || other.has(p.shortest())
}

// shortest returns a shortest name that the pattern matches. For a wildcard, it is one that no exact rule names.
func (p Pattern) shortest() verdict.Host {
	if p.Reach == OneLabel || p.Reach == AnyDepth {
		return "*." + p.Host
	}
	return p.Host
}

// errAddress is wrapped by the error for an address that stands where a name belongs.
var errAddress = errors.New("is an address, not a name")

// parseName reads a pattern without ports.
func parseName(s string) (Pattern, error) {
	var p Pattern
	name := s
	for _, reach := range []Reach{OneLabel, AnyDepth} {
		if rest, ok := strings.CutPrefix(s, wildcards[reach]); ok {
			p.Reach, name = reach, rest
		}
	}
	host, err := verdict.ParseHost(name)
	if err == nil && !host.Numeric() {
		p.Host = host
		return p, nil
	}
	if _, notPorts := verdict.ParsePorts(s); notPorts == nil && s != "*" {
		return p, fmt.Errorf("%q is not a name: ports follow their name with no space, as in example.com:%s", s, s)
	}
	bare := strings.TrimLeft(name, "*.")
	if _, notCIDR := ParseCIDR(strings.Trim(s, "[]")); notCIDR == nil || err == nil {
		return p, fmt.Errorf("%q %w: addresses go in allow_literal and deny_cidr", s, errAddress)
	}
	switch {
	case strings.HasPrefix(s, presets.Prefix):
		return p, fmt.Errorf("%q is not a name: a preset stands only in allow, allow_file and delegate", s)
	case bare == "" && s != "":
		return p, fmt.Errorf(`%q would match every name: say that with "unlisted allow" or "unlisted deny"`, s)
	case verdict.IsHost(strings.ToLower(bare)):
		return p, fmt.Errorf("%q is not a pattern: write %s for the name, *.%[2]s for one label more, or **.%[2]s for all below it", s, bare)
	case strings.Contains(name, "*"):
		return p, fmt.Errorf("%q has a * inside it: a wildcard is a whole first label, as in *.example.com or **.example.com", s)
	case strings.ContainsAny(name, ",;"):
		return p, fmt.Errorf("%q holds a comma or semicolon: put spaces between names in a Corefile, and one name on each line of a list", s)
	default:
		return p, err
	}
}

// splitPorts cuts NAME:PORTS in two, and turns away URLs.
func splitPorts(s string) (name string, ports verdict.Ports, err error) {
	if _, notCIDR := ParseCIDR(strings.Trim(s, "[]")); notCIDR == nil {
		return s, nil, nil
	}
	if strings.Contains(s, "/") {
		_, rest, hasScheme := strings.Cut(s, "://")
		if !hasScheme {
			rest = s
		}
		if u, err := url.Parse("//" + rest); err == nil && u.Host != "" {
			return "", nil, fmt.Errorf("%q is a URL: a rule names only the host, so write %q", s, u.Host)
		}
		return "", nil, fmt.Errorf("%q holds a slash: a rule names only a host", s)
	}
	name, list, hasPorts := strings.Cut(s, ":")
	if hasPorts {
		ports, err = verdict.ParsePorts(list)
	}
	return name, ports, err
}

// ParsePattern reads the NAME[:PORTS] of an allow or allow_private rule, and
// refuses what is surely a mistake.
func ParsePattern(s string) (Pattern, error) {
	name, ports := s, verdict.Ports(nil)
	if strings.ContainsAny(s, ":/") {
		var err error
		if name, ports, err = splitPorts(s); err != nil {
			return Pattern{}, err
		}
	}
	p, err := parseName(name)
	if err != nil {
		return Pattern{}, err
	}
	p.Ports = ports
	if open, icann := p.openToAnyone(); open && icann {
		return Pattern{}, fmt.Errorf("%q is a wildcard over a public suffix, where anyone can buy a name: name the domains, as in %sexample.%s", s, wildcards[p.Reach], p.Host)
	}
	return p, nil
}

// ParseAllow reads one word of an allow rule: NAME[:PORTS], or @PRESET for that preset's patterns.
func ParseAllow(word string) ([]Pattern, error) {
	if !strings.HasPrefix(word, presets.Prefix) {
		p, err := ParsePattern(word)
		if err != nil {
			return nil, err
		}
		return []Pattern{p}, nil
	}
	if name, _, hasPorts := strings.Cut(word, ":"); hasPorts {
		return nil, fmt.Errorf("%q has ports, but a preset brings its own: write %q, and a rule for each host that needs more", word, name)
	}
	preset, err := presets.Get(word)
	if err != nil {
		return nil, err
	}
	patterns := make([]Pattern, len(preset.Rules))
	for i, rule := range preset.Rules {
		if patterns[i], err = ParsePattern(rule); err != nil {
			return nil, err
		}
		patterns[i].FromPreset = true
	}
	return patterns, nil
}

// ParseDenyPattern reads the NAME of a deny rule.
func ParseDenyPattern(s string) (Pattern, error) {
	if strings.ContainsAny(s, ":/") {
		name, ports, err := splitPorts(s)
		if err != nil {
			return Pattern{}, err
		} else if ports != nil {
			return Pattern{}, fmt.Errorf("%q has ports, but deny covers them all: write %q, or give the allow rule fewer ports", s, name)
		}
	}
	return parseName(s)
}

// ParseSuffix reads a SUFFIX of the search directive.
func ParseSuffix(s string) (Pattern, error) {
	p, err := parseName(s)
	if err == nil && p.Reach == AnyDepth {
		err = fmt.Errorf("%q is not a search suffix: write %s", s, p.Host)
	}
	return p, err
}
