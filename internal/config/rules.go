package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// group is the top level or a profile, while its rules are read.
type group struct {
	*policy.Group
	conf *Config
}

// groupDirectives may stand at the top level and in a profile.
var groupDirectives = map[string]directive[group]{
	"allow":         {"NAME[:PORTS]...", 1, many, false, parseAllow},
	"allow_file":    {"PATH", 1, 1, false, parseListFile},
	"deny":          {"NAME...", 1, many, false, parseDeny},
	"deny_file":     {"PATH", 1, 1, false, parseListFile},
	"deny_cidr":     {"CIDR...", 1, many, false, parseDenyCIDR},
	"allow_private": {"NAME[:PORTS] CIDR...", 2, many, false, parseAllowPrivate},
	"allow_service": {"NAME.NAMESPACE.svc.DOMAIN[:PORTS]...", 1, many, false, parseAllowService},
	"allow_literal": {"CIDR [PORTS]", 1, 2, false, parseAllowLiteral},
	"unlisted":      {"allow|deny|log", 1, 1, true, parseUnlisted},
	"ports":         {"PORTS", 1, many, true, parsePorts},
	"action":        {"refuse|strip", 1, 1, true, parseAction},
}

// directiveWords is set in init, since the directives' own parsers use it.
var directiveWords []string

func init() {
	directiveWords = slices.Concat(slices.Collect(maps.Keys(groupDirectives)), slices.Collect(maps.Keys(topDirectives)), slices.Collect(maps.Keys(profileDirectives)), []string{profileWord})
	slices.Sort(directiveWords)
}

// parseNames reads a list of names. A directive among them means that two lines
// ran together, and "allow a.example deny b.example" must not allow b.example.
func parseNames[T any](l *Line, parse func(string) (T, error)) ([]T, error) {
	for _, arg := range l.Args {
		if slices.Contains(directiveWords, strings.ToLower(arg)) {
			return nil, fmt.Errorf("%s is a directive, so start a new line with it; for a host of that name, write %[1]s. with the dot", arg)
		}
	}
	return parseEach(l.Args, parse)
}

// NameArg returns a NAME[:PORTS] as a line must spell it: a host named like a directive needs its final dot.
func NameArg(pattern string) string {
	if slices.Contains(directiveWords, pattern) {
		return pattern + "."
	}
	return pattern
}

func parseAllow(g *group, l *Line) error {
	patterns, err := parseNames(l, policy.ParseAllow)
	for _, pattern := range slices.Concat(patterns...) {
		g.Allow.Add(pattern, nil, l.At)
	}
	return err
}

func parseDeny(g *group, l *Line) error {
	patterns, err := parseNames(l, policy.ParseDenyPattern)
	for _, pattern := range patterns {
		g.Deny.Add(pattern, l.At)
	}
	return err
}

func parseListFile(g *group, l *Line) error {
	if strings.Contains(l.Args[0], "://") {
		return errors.New("the guard downloads nothing: save the list and name the file")
	}
	file := policy.ListFile{Path: g.conf.Path(l.Args[0]), Deny: l.Word == "deny_file"}
	g.Lists = append(g.Lists, policy.ListUse{ListFile: file, At: l.At})
	return nil
}

func parseDenyCIDR(g *group, l *Line) error {
	prefixes, err := parseEach(l.Args, policy.ParseCIDR)
	for _, prefix := range prefixes {
		g.AddDenyCIDR(prefix, l.At)
	}
	return err
}

func parseAllowPrivate(g *group, l *Line) error {
	pattern, err := policy.ParsePattern(l.Args[0])
	if err != nil {
		return err
	}
	prefixes, err := parseEach(l.Args[1:], policy.ParsePrivateCIDR)
	if err == nil {
		g.Allow.Add(pattern, prefixes, l.At)
	}
	return err
}

func parseAllowService(g *group, l *Line) error {
	patterns, err := parseNames(l, policy.ParseService)
	for _, pattern := range patterns {
		g.AddService(pattern, l.At)
	}
	return err
}

func parseAllowLiteral(g *group, l *Line) error {
	prefix, err := policy.ParseLiteralCIDR(l.Args[0])
	var ports verdict.Ports
	if err == nil && len(l.Args) > 1 {
		ports, err = verdict.ParsePorts(l.Args[1])
	}
	if err == nil {
		g.AddLiteral(prefix, ports, l.At)
	}
	return err
}

func parseUnlisted(g *group, l *Line) (err error) {
	g.UnlistedAt = l.At
	g.Unlisted, err = oneOf(l.Args[0], policy.UnlistedAllow, policy.UnlistedDeny, policy.UnlistedLog)
	return err
}

func parsePorts(g *group, l *Line) (err error) {
	g.PortsAt = l.At
	g.Ports, err = verdict.ParsePorts(strings.ReplaceAll(strings.Join(l.Args, ","), ",,", ","))
	return err
}

func parseAction(g *group, l *Line) (err error) {
	g.Action, err = oneOf(l.Args[0], policy.Refuse, policy.Strip)
	return err
}
