package guard

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/coredns/plugin/metadata"
	"github.com/gaissmai/bart"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// maxProfiles bounds the metrics, of which each profile has its own.
const maxProfiles = 4096

// group is the top level or a profile, while its rules are read.
type group struct {
	*policy.Group
	conf *config
}

// groupDirectives may stand at the top level and in a profile.
var groupDirectives = map[string]directive[group]{
	"allow":         {"NAME[:PORTS]...", 1, many, false, parseAllow},
	"allow_file":    {"PATH", 1, 1, false, parseListFile},
	"deny":          {"NAME...", 1, many, false, parseDeny},
	"deny_file":     {"PATH", 1, 1, false, parseListFile},
	"deny_cidr":     {"CIDR...", 1, many, false, parseDenyCIDR},
	"allow_private": {"NAME[:PORTS] CIDR...", 2, many, false, parseAllowPrivate},
	"allow_literal": {"CIDR [PORTS]", 1, 2, false, parseAllowLiteral},
	"unlisted":      {"allow|deny|log", 1, 1, true, parseUnlisted},
	"ports":         {"PORTS", 1, many, true, parsePorts},
	"action":        {"refuse|strip", 1, 1, true, parseAction},
}

// directiveWords is set in init, since the directives' own parsers use it.
var directiveWords []string

func init() {
	directiveWords = slices.Concat(slices.Collect(maps.Keys(groupDirectives)), slices.Collect(maps.Keys(topDirectives)), []string{"from", "profile"})
	slices.Sort(directiveWords)
}

// parseNames reads a list of names. A directive among them means that two lines
// ran together, and "allow a.example deny b.example" must not allow b.example.
func parseNames(l *line, parse func(string) (policy.Pattern, error)) ([]policy.Pattern, error) {
	for _, arg := range l.args {
		if slices.Contains(directiveWords, strings.ToLower(arg)) {
			return nil, fmt.Errorf("%s is a directive, so start a new line with it; for a host of that name, write %[1]s. with the dot", arg)
		}
	}
	return parseEach(l.args, parse)
}

func parseAllow(g *group, l *line) error {
	patterns, err := parseNames(l, policy.ParsePattern)
	for _, pattern := range patterns {
		g.Allow.Add(pattern, nil, l.at)
	}
	return err
}

func parseDeny(g *group, l *line) error {
	patterns, err := parseNames(l, policy.ParseDenyPattern)
	for _, pattern := range patterns {
		g.Deny.Add(pattern, l.at)
	}
	return err
}

func parseListFile(g *group, l *line) error {
	if strings.Contains(l.args[0], "://") {
		return errors.New("the guard downloads nothing: save the list and name the file")
	}
	file := policy.ListFile{Path: g.conf.path(l.args[0]), Deny: l.word == "deny_file"}
	g.Lists = append(g.Lists, policy.ListUse{ListFile: file, At: l.at})
	return nil
}

func parseDenyCIDR(g *group, l *line) error {
	prefixes, err := parseEach(l.args, policy.ParseCIDR)
	for _, prefix := range prefixes {
		g.AddDenyCIDR(prefix, l.at)
	}
	return err
}

func parseAllowPrivate(g *group, l *line) error {
	pattern, err := policy.ParsePattern(l.args[0])
	if err != nil {
		return err
	}
	prefixes, err := parseEach(l.args[1:], policy.ParsePrivateCIDR)
	if err == nil {
		g.Allow.Add(pattern, prefixes, l.at)
	}
	return err
}

func parseAllowLiteral(g *group, l *line) error {
	prefix, err := policy.ParseLiteralCIDR(l.args[0])
	var ports verdict.Ports
	if err == nil && len(l.args) > 1 {
		ports, err = verdict.ParsePorts(l.args[1])
	}
	if err == nil {
		g.AddLiteral(prefix, ports, l.at)
	}
	return err
}

func parseUnlisted(g *group, l *line) (err error) {
	g.UnlistedAt = l.at
	g.Unlisted, err = oneOf(l.args[0], policy.UnlistedAllow, policy.UnlistedDeny, policy.UnlistedLog)
	return err
}

func parsePorts(g *group, l *line) (err error) {
	g.PortsAt = l.at
	g.Ports, err = verdict.ParsePorts(strings.ReplaceAll(strings.Join(l.args, ","), ",,", ","))
	return err
}

func parseAction(g *group, l *line) (err error) {
	g.Action, err = oneOf(l.args[0], policy.Refuse, policy.Strip)
	return err
}

var (
	profileName      = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	profileDirective = directive[config]{"NAME { ... }", 1, 1, false, parseProfile}
	fromDirective    = directive[policy.ProfileSpec]{"CIDR... or: from metadata LABEL VALUE...", 1, many, false, parseFrom}
)

func parseProfile(c *config, l *line) error {
	profile := &policy.ProfileSpec{Name: l.args[0], At: l.at}
	switch {
	case l.block == nil:
		return fmt.Errorf("its lines go between braces: write profile %s { ... }", profile.Name)
	case !profileName.MatchString(profile.Name):
		return fmt.Errorf("%q is not a name: use up to 63 letters, digits, '.', '-' and '_'", profile.Name)
	case len(c.spec.Profiles) == maxProfiles:
		return fmt.Errorf("a guard has %d profiles at most", maxProfiles)
	}
	for _, other := range c.spec.Profiles {
		if strings.EqualFold(other.Name, profile.Name) {
			return fmt.Errorf("%s is already defined at %s: merge the two, or rename one", profile.Name, other.At)
		}
	}
	c.spec.Profiles = append(c.spec.Profiles, profile)
	seen := map[string]verdict.Origin{}
	for _, inner := range l.block {
		var err error
		if d, ok := groupDirectives[inner.word]; ok {
			err = d.apply(&group{&profile.Group, c}, inner, seen)
		} else if inner.word == "from" {
			err = fromDirective.apply(profile, inner, seen)
		} else {
			err = errUnknown(inner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parseFrom(p *policy.ProfileSpec, l *line) error {
	if !strings.EqualFold(l.args[0], "metadata") {
		prefixes, err := parseEach(l.args, policy.ParseCIDR)
		ranges := new(bart.Lite)
		for _, prefix := range prefixes {
			ranges.Insert(prefix)
		}
		p.From = append(p.From, ranges)
		return err
	}
	if len(l.args) < 3 || !metadata.IsLabel(l.args[1]) {
		return errors.New("write this line as: from metadata PLUGIN/LABEL VALUE..., such as from metadata kubernetes/client-namespace agents")
	}
	if err := checkPodLabel(l.args[1]); err != nil {
		return err
	}
	p.Labels = append(p.Labels, policy.LabelMatch{Label: l.args[1], Values: l.args[2:], At: l.at})
	return nil
}
