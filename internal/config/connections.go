package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// maxMetadata bounds allow_metadata, each of whose entries is a rule that every new connection passes.
	maxMetadata = 32
	// maxAgentID fits a namespace, a slash and a pod's name.
	maxAgentID = 63 + 1 + 253
)

func parseFence(c *Config, _ *Line) error {
	c.Fence = true
	if c.AgentID == "" {
		c.AgentID, _ = os.Hostname() // A pod's is its name. Without one, lines have no agent_id.
	}
	return nil
}

func parseAddrPort(s, example string) (netip.AddrPort, error) {
	addr, err := netip.ParseAddrPort(s)
	if err != nil || addr.Port() == 0 || addr.Addr().Zone() != "" {
		return addr, fmt.Errorf("%q is not an address and a port: write it as %s", s, example)
	}
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port()), nil
}

func parseAllowMetadata(c *Config, l *Line) error {
	for _, arg := range l.Args {
		addr, err := parseAddrPort(arg, "169.254.170.23:80 or [fd00:ec2::23]:80")
		if err != nil {
			return err
		}
		if !policy.IsMetadata(addr.Addr()) {
			return fmt.Errorf("%s is no metadata address: open it with allow_literal", addr.Addr())
		}
		if !slices.Contains(c.AllowMetadata, addr) {
			c.AllowMetadata = append(c.AllowMetadata, addr)
		}
		if len(c.AllowMetadata) > maxMetadata {
			return fmt.Errorf("allow_metadata opens %d addresses and ports at most: name only those of your cloud", maxMetadata)
		}
	}
	return nil
}

func parseProxy(c *Config, l *Line) error {
	text := l.Args[0]
	if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	addr, err := parseAddrPort(text, "127.0.0.1:3128 or [::1]:3128")
	if err != nil {
		return err
	}
	if slices.Contains(c.Proxy, addr) {
		return fmt.Errorf("%s is named twice: keep one of the two lines", addr)
	}
	c.Proxy = append(c.Proxy, addr)
	return nil
}

func parseGateway(c *Config, l *Line) error {
	g := new(Gateway)
	for i, arg := range l.Args {
		addr, err := netip.ParseAddr(arg)
		addr = addr.Unmap()
		switch {
		case err != nil && i > 0 && i == len(l.Args)-1 && !strings.ContainsAny(arg, ".:"):
			if g.Ports, err = policy.ParseGatewayPorts(arg); err != nil {
				return err
			}
		case err != nil || addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast():
			return fmt.Errorf("%q is not an address that clients can dial: write gateway 10.96.0.53, and further ports after it as 22,5432", arg)
		case slices.ContainsFunc(g.Addrs, func(other netip.Addr) bool { return other.Is4() == addr.Is4() }):
			return errors.New("give one address for each family at most")
		default:
			g.Addrs = append(g.Addrs, addr)
		}
	}
	slices.SortFunc(g.Addrs, netip.Addr.Compare)
	c.Gateway = g
	return nil
}

func parseVia(c *Config, l *Line) (err error) {
	text := l.Args[0]
	if name, fromEnv := strings.CutPrefix(text, "$"); fromEnv {
		if text = os.Getenv(name); text == "" {
			return fmt.Errorf("the environment variable %s is not set", name)
		}
	}
	c.Via, err = ParseVia(text)
	return err
}

// ParseVia reads the URL of a proxy, as HTTPS_PROXY would hold it, and takes the
// exceptions from NO_PROXY. Its errors do not quote the URL, which may hold a password.
func ParseVia(text string) (*Via, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("write the proxy as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with %-escapes for any of / ? # % in the password")
	}
	port, known := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	if !known {
		return nil, errors.New("the proxy's URL must start with http:// or https://")
	}
	port = cmp.Or(u.Port(), port)
	if _, err := verdict.ParsePort(port); err != nil {
		return nil, errors.New("the proxy's port must be from 1 to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return &Via{URL: u, NoProxy: cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))}, nil
}

func parseECH(c *Config, l *Line) error {
	choice, err := oneOf(l.Args[0], "allow", "deny")
	c.DenyECH = choice == "deny"
	return err
}

func parseAgentID(c *Config, l *Line) error {
	if len(l.Args[0]) > maxAgentID {
		return fmt.Errorf("an ID has %d bytes at most", maxAgentID)
	}
	c.AgentID = l.Args[0]
	return nil
}
