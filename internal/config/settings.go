package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/policy"
)

// The limits of the settings.
const (
	maxTTLLimit   = 7 * 24 * time.Hour // RFC 8767, section 4
	minTimeout    = 10 * time.Millisecond
	maxTimeout    = time.Minute
	maxHostsLimit = 10_000_000
)

// topDirectives stand only at the top level of the block. The rules are in groupDirectives.
var topDirectives = map[string]directive[Config]{
	"min_ttl":        {"DURATION", 1, 1, true, func(c *Config, l *Line) error { return parseTTL(&c.MinTTL, l) }},
	"max_ttl":        {"DURATION", 1, 1, true, func(c *Config, l *Line) error { return parseTTL(&c.MaxTTL, l) }},
	"timeout":        {"DURATION", 1, 1, true, parseTimeout},
	"max_hosts":      {"NUMBER", 1, 1, true, parseMaxHosts},
	"refuse_with":    {"refused|nxdomain", 1, 1, true, parseRefuseWith},
	"nat64":          {"PREFIX...", 1, many, false, parseNAT64},
	"search":         {"SUFFIX...", 1, many, false, parseSearch},
	"audit":          {"stdout|PATH [denials]", 1, 2, true, parseAudit},
	"audit_key":      {"PATH", 1, 1, true, parseAuditKey},
	"agent_id":       {"ID", 1, 1, true, parseAgentID},
	"fence":          {"", 0, 0, true, parseFence},
	"allow_metadata": {"ADDRESS:PORT...", 1, many, false, parseAllowMetadata},
	"proxy":          {"ADDRESS:PORT", 1, 1, false, parseProxy},
	"gateway":        {"ADDRESS... [PORTS]", 1, 3, true, parseGateway},
	"via":            {"URL", 1, 1, true, parseVia},
	"ech":            {"allow|deny", 1, 1, true, parseECH},
}

// parseDuration reads a duration, or a bare number of seconds.
func parseDuration(s string, least, most time.Duration) (time.Duration, error) {
	text := strings.ToLower(s)
	if _, err := strconv.Atoi(s); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < least || d > most {
		return 0, fmt.Errorf("%q is not a duration from %s to %s: write it as 30s, 5m or a number of seconds", s, least, most)
	}
	return d, nil
}

func parseTTL(ttl *time.Duration, l *Line) (err error) {
	if *ttl, err = parseDuration(l.Args[0], 0, maxTTLLimit); err == nil && *ttl%time.Second != 0 {
		return fmt.Errorf("DNS counts whole seconds: write %s", ttl.Truncate(time.Second)+time.Second)
	}
	return err
}

func parseTimeout(c *Config, l *Line) (err error) {
	c.Timeout, err = parseDuration(l.Args[0], minTimeout, maxTimeout)
	return err
}

func parseMaxHosts(c *Config, l *Line) (err error) {
	if c.MaxHosts, err = strconv.Atoi(l.Args[0]); err != nil || c.MaxHosts < 1 || c.MaxHosts > maxHostsLimit {
		return fmt.Errorf("%q is not a number from 1 to %d", l.Args[0], maxHostsLimit)
	}
	return nil
}

func parseRefuseWith(c *Config, l *Line) (err error) {
	c.RefuseWith, err = oneOf(l.Args[0], Refused, NXDomain)
	return err
}

func parseNAT64(c *Config, l *Line) error {
	prefixes, err := parseEach(l.Args, policy.ParseNAT64)
	c.Policy.NAT64 = append(c.Policy.NAT64, prefixes...)
	return err
}

func parseSearch(c *Config, l *Line) error {
	suffixes, err := parseNames(l, policy.ParseSuffix)
	for _, suffix := range suffixes {
		c.Policy.Search = append(c.Policy.Search, policy.NewSuffix(suffix, l.At))
	}
	return err
}

func parseAudit(c *Config, l *Line) error {
	switch where := strings.ToLower(l.Args[0]); where {
	case "stdout":
	case "denials", "off", "none", "no", "false", "stderr":
		return errors.New(`write "audit stdout" or "audit PATH", and add "denials" to leave out the allow lines; for a file of that name write ./` + l.Args[0])
	default:
		c.Audit.Path = c.Path(l.Args[0])
	}
	if c.Audit.DenialsOnly = len(l.Args) > 1; c.Audit.DenialsOnly {
		_, err := oneOf(l.Args[1], "denials")
		return err
	}
	return nil
}

func parseAuditKey(c *Config, l *Line) (err error) {
	c.Audit.Key, err = audit.ReadKey(c.Path(l.Args[0]))
	return err
}

func parseEach[T any](args []string, parse func(string) (T, error)) ([]T, error) {
	values := make([]T, len(args))
	for i, arg := range args {
		var err error
		if values[i], err = parse(arg); err != nil {
			return nil, err
		}
	}
	return values, nil
}
