// Package config is a guard's policy and settings as plain data, and the lines
// that state them. A Corefile, flags and a chart's values all come down to those lines.
package config

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Config is one guard block. Once a service has it, it must not be changed.
type Config struct {
	At    verdict.Origin
	Root  string                    // what relative paths start from
	Lines map[string]verdict.Origin // where each top-level directive last stood

	Policy policy.Spec

	MinTTL, MaxTTL time.Duration
	Timeout        time.Duration
	MaxHosts       int
	RefuseWith     Refusal

	Audit   audit.Config
	AgentID string // for clients whose pod is not known

	Fence         bool
	AllowMetadata []netip.AddrPort
	// Sandbox says that every connection of the clients comes to the proxy, as under "dnsguard run". No line sets it.
	Sandbox bool
	Proxy   []netip.AddrPort
	Gateway *Gateway // nil for none
	Via     *Via     // nil for none
	DenyECH bool
}

// Refusal is the rcode for a host with a denied address.
type Refusal string

// The values of refuse_with.
const (
	Refused  Refusal = "refused"
	NXDomain Refusal = "nxdomain"
)

// Gateway is a gateway line.
type Gateway struct {
	Addrs []netip.Addr  // what answers hold: one for each family at most, IPv4 first
	Ports verdict.Ports // those that it listens on beside 80 and 443
}

// GatewayRules returns the gateway as the rules see it, or nil if there is none.
func (c *Config) GatewayRules() *policy.Gateway {
	if c.Gateway == nil {
		return nil
	}
	return &policy.Gateway{Ports: c.Gateway.Ports, At: c.Lines["gateway"]}
}

// Via is the HTTP proxy through which connections leave.
type Via struct {
	URL     *url.URL // it may hold a password, so only String may be shown
	NoProxy string   // the hosts that are dialled directly, in the syntax of NO_PROXY
}

// String returns the proxy's URL without its credentials.
func (v *Via) String() string { return v.URL.Scheme + "://" + v.URL.Host }

// Default returns the config of a bare guard line.
func Default() *Config {
	return &Config{
		Lines:  map[string]verdict.Origin{},
		MinTTL: 30 * time.Second, MaxTTL: time.Hour, Timeout: 3 * time.Second, MaxHosts: 100_000, RefuseWith: Refused,
	}
}

// Parse returns the config that the lines of a guard block state. The block starts at at.
func Parse(lines []*Line, at verdict.Origin, root string) (*Config, error) {
	c := Default()
	c.At, c.Root = at, root
	for _, l := range lines {
		if err := c.Add(l); err != nil {
			return nil, err
		}
	}
	return c, c.Check()
}

// Add applies one more top-level line. Call Check after the last.
func (c *Config) Add(l *Line) error {
	if d, ok := topDirectives[l.Word]; ok {
		return d.apply(c, l, c.Lines)
	}
	if d, ok := groupDirectives[l.Word]; ok {
		return d.apply(&group{&c.Policy.Top, c}, l, c.Lines)
	}
	if l.Word == profileWord {
		return profileDirective.apply(c, l, c.Lines)
	}
	return errUnknown(l)
}

// Check finds lines that are sound alone but not together.
func (c *Config) Check() error {
	switch {
	case c.MinTTL > c.MaxTTL:
		return ErrorAt(cmp.Or(c.Lines["max_ttl"], c.Lines["min_ttl"]), "min_ttl %s is above max_ttl %s: lower the one or raise the other", c.MinTTL, c.MaxTTL)
	case len(c.Policy.Profiles) > 0 && c.Policy.Top.Unlisted != "":
		return ErrorAt(c.Policy.Top.UnlistedAt, "profiles never inherit unlisted: move this line into each profile that it is meant for")
	case c.AllowMetadata != nil && !c.Fence:
		return ErrorAt(c.Lines["allow_metadata"], "allow_metadata opens an address in the fence, and this guard has none: add the line fence, or remove this one")
	case c.Gateway != nil && c.Fence:
		return ErrorAt(c.Lines["gateway"], "gateway is for a guard that other machines share, and fence for one beside its agent: keep one of the two")
	}
	if slices.ContainsFunc(c.Proxy, func(a netip.AddrPort) bool { return !a.Addr().IsLoopback() }) {
		return c.CheckClientsLimited("proxy")
	}
	return nil
}

// CheckClientsLimited refuses a directive that listens beyond loopback, if anyone at all could use it.
func (c *Config) CheckClientsLimited(word string) error {
	const problem = "%s listens beyond loopback, where it would be an open relay: "
	if len(c.Policy.Profiles) == 0 {
		return ErrorAt(c.Lines[word], problem+`put the rules in a profile whose "from" line names its clients, or listen on 127.0.0.1`, word)
	}
	for _, p := range c.Policy.Profiles {
		if !limitsClients(p) {
			return ErrorAt(p.At, problem+`give the profile %s a "from" line that not every address matches`, word, p.Name)
		}
	}
	return nil
}

func limitsClients(p *policy.ProfileSpec) bool {
	for _, ranges := range p.From {
		if !ranges.Covers(netip.MustParsePrefix("0.0.0.0/0")) && !ranges.Covers(netip.MustParsePrefix("::/0")) {
			return true
		}
	}
	return len(p.Labels) > 0
}

// Path returns the file that a line means by p.
func (c *Config) Path(p string) string {
	if filepath.IsAbs(p) {
		return filepath.Clean(p)
	}
	return filepath.Join(c.Root, p)
}
