package guard

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/coredns/caddy"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/reply"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The limits of the settings.
const (
	maxTTLLimit   = 7 * 24 * time.Hour // RFC 8767, section 4
	minTimeout    = 10 * time.Millisecond
	maxTimeout    = time.Minute
	maxHostsLimit = 10_000_000
)

// config is one guard block.
type config struct {
	at      verdict.Origin
	root    string                    // what relative paths start from
	lines   map[string]verdict.Origin // where each top-level directive last stood
	spec    policy.Spec
	store   cache.Options
	refusal reply.Refusal
	audit   audit.Config
}

// topDirectives stand only at the top level of the block. The rules are in groupDirectives.
var topDirectives = map[string]directive[config]{
	"min_ttl":     {"DURATION", 1, 1, true, func(c *config, l *line) error { return parseTTL(&c.store.MinTTL, l) }},
	"max_ttl":     {"DURATION", 1, 1, true, func(c *config, l *line) error { return parseTTL(&c.store.MaxTTL, l) }},
	"timeout":     {"DURATION", 1, 1, true, parseTimeout},
	"max_hosts":   {"NUMBER", 1, 1, true, parseMaxHosts},
	"refuse_with": {"refused|nxdomain", 1, 1, true, parseRefuseWith},
	"nat64":       {"PREFIX...", 1, many, false, parseNAT64},
	"search":      {"SUFFIX...", 1, many, false, parseSearch},
	"audit":       {"stdout|PATH [denials]", 1, 2, true, parseAudit},
	"audit_key":   {"PATH", 1, 1, true, parseAuditKey},
	fenceWord:     {"", 0, 0, true, parseFence},
}

func parseConfig(c *caddy.Controller, root string) (*config, error) {
	guards, err := readLines(c)
	if err != nil {
		return nil, err
	}
	block := guards[0]
	if len(guards) > 1 {
		return nil, errorAt(guards[1].at, "the block already has a guard at %s: put all its lines between one pair of braces", block.at)
	} else if len(block.args) > 0 {
		return nil, errorAt(block.at, "guard takes no arguments, since it judges every name: put its lines between braces")
	}
	conf := &config{
		at: block.at, root: root, lines: map[string]verdict.Origin{}, refusal: reply.Refused,
		store: cache.Options{MinTTL: 30 * time.Second, MaxTTL: time.Hour, Timeout: 3 * time.Second, MaxHosts: 100_000},
	}
	for _, l := range block.block {
		if d, ok := topDirectives[l.word]; ok {
			err = d.apply(conf, l, conf.lines)
		} else if d, ok := groupDirectives[l.word]; ok {
			err = d.apply(&group{&conf.spec.Top, conf}, l, conf.lines)
		} else if l.word == "profile" {
			err = profileDirective.apply(conf, l, conf.lines)
		} else {
			err = errUnknown(l)
		}
		if err != nil {
			return nil, err
		}
	}
	return conf, conf.check()
}

// check finds lines that are sound alone but not together.
func (c *config) check() error {
	if c.store.MinTTL > c.store.MaxTTL {
		return errorAt(cmp.Or(c.lines["max_ttl"], c.lines["min_ttl"]), "min_ttl %s is above max_ttl %s: lower the one or raise the other", c.store.MinTTL, c.store.MaxTTL)
	}
	if len(c.spec.Profiles) > 0 && c.spec.Top.Unlisted != "" {
		return errorAt(c.spec.Top.UnlistedAt, "profiles never inherit unlisted: move this line into each profile that it is meant for")
	}
	return nil
}

func (c *config) path(p string) string {
	if filepath.IsAbs(p) {
		return filepath.Clean(p)
	}
	return filepath.Join(c.root, p)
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

func parseTTL(ttl *time.Duration, l *line) (err error) {
	if *ttl, err = parseDuration(l.args[0], 0, maxTTLLimit); err == nil && *ttl%time.Second != 0 {
		return fmt.Errorf("DNS counts whole seconds: write %s", ttl.Truncate(time.Second)+time.Second)
	}
	return err
}

func parseTimeout(c *config, l *line) (err error) {
	c.store.Timeout, err = parseDuration(l.args[0], minTimeout, maxTimeout)
	return err
}

func parseMaxHosts(c *config, l *line) (err error) {
	if c.store.MaxHosts, err = strconv.Atoi(l.args[0]); err != nil || c.store.MaxHosts < 1 || c.store.MaxHosts > maxHostsLimit {
		return fmt.Errorf("%q is not a number from 1 to %d", l.args[0], maxHostsLimit)
	}
	return nil
}

func parseRefuseWith(c *config, l *line) error {
	choice, err := oneOf(l.args[0], "refused", "nxdomain")
	if choice == "nxdomain" {
		c.refusal = reply.NXDomain
	}
	return err
}

func parseNAT64(c *config, l *line) error {
	prefixes, err := parseEach(l.args, policy.ParseNAT64)
	c.spec.NAT64 = append(c.spec.NAT64, prefixes...)
	return err
}

func parseSearch(c *config, l *line) error {
	suffixes, err := parseNames(l, policy.ParseSuffix)
	for _, suffix := range suffixes {
		c.spec.Search = append(c.spec.Search, policy.NewSuffix(suffix, l.at))
	}
	return err
}

func parseAudit(c *config, l *line) error {
	switch where := strings.ToLower(l.args[0]); where {
	case "stdout":
	case "denials", "off", "none", "no", "false", "stderr":
		return errors.New(`write "audit stdout" or "audit PATH", and add "denials" to leave out the allow lines; for a file of that name write ./` + l.args[0])
	default:
		c.audit.Path = c.path(l.args[0])
	}
	if c.audit.DenialsOnly = len(l.args) > 1; c.audit.DenialsOnly {
		_, err := oneOf(l.args[1], "denials")
		return err
	}
	return nil
}

func parseAuditKey(c *config, l *line) (err error) {
	c.audit.Key, err = audit.ReadKey(c.path(l.args[0]))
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
