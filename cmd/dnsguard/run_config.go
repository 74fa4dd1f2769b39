package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/sandbox"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/upstream"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The flags that stand for a line of the guard block.
const (
	allowFlag     = "allow"
	allowFileFlag = "allow-file"
	ruleLineFlag  = "rule"
)

type ruleFlag struct{ name, value string }

// listenerWords are the directives for the guard's other ways in.
var listenerWords = []string{"fence", "allow_metadata", "proxy", "gateway"}

// sandboxProxy is where the command finds the guard's HTTP proxy.
var sandboxProxy = netip.AddrPortFrom(engine.SandboxClient, sandbox.ProxyPort)

// line returns what the flag stands for. It is the nth of its name.
func (f ruleFlag) line(nth int) (*config.Line, error) {
	at := verdict.Origin{File: "-" + f.name, Line: nth}
	switch {
	case strings.TrimSpace(f.value) == "":
		return nil, config.ErrorAt(at, "the value is empty: is an environment variable unset?")
	case f.name == allowFlag:
		return &config.Line{Word: "allow", Args: strings.Fields(f.value), At: at}, nil
	case f.name == allowFileFlag:
		path, err := filepath.Abs(f.value)
		return &config.Line{Word: "allow_file", Args: []string{path}, At: at}, err
	}
	line, err := config.ParseLine(f.value, at)
	if err == nil && slices.Contains(listenerWords, line.Word) {
		return nil, config.ErrorAt(at, "%s has no use under run, where every connection comes to the guard already", line.Word)
	}
	return line, err
}

// blocks returns the guards that the flags state.
func (o *runOptions) blocks() ([]service.Block, error) {
	blocks, err := o.baseBlocks()
	if err != nil {
		return nil, err
	}
	for i := range blocks {
		blocks[i].Widening.Learning = o.learn != ""
		if err := o.configure(blocks[i].Config); err != nil {
			return nil, err
		}
	}
	return blocks, nil
}

// baseBlocks returns the Corefile's guards, or a bare one on the system's resolver.
func (o *runOptions) baseBlocks() ([]service.Block, error) {
	if o.conf == "" {
		servers, err := upstream.System()
		if errors.Is(err, fs.ErrNotExist) {
			// The C library then asks this machine, and a network with only a proxy needs no resolver at all.
			servers, err = upstream.FromFile(os.DevNull)
		}
		return []service.Block{{Config: config.Default(), Upstream: servers.Exchange}}, err
	}
	text, err := readCorefile(o.conf)
	if err != nil {
		return nil, err
	}
	ch, err := loadChain(text)
	if err != nil {
		return nil, err
	}
	if len(ch.guards.Blocks) == 0 {
		return nil, fmt.Errorf(`%s has no guard: add the line "guard" to its server block`, o.conf)
	}
	return ch.guards.Blocks, ch.startUpstream()
}

func (o *runOptions) configure(c *config.Config) error {
	lines, count := o.lines, map[string]int{}
	if o.learn != "" {
		// What the file allows already is not learned again.
		lines = append(slices.Clip(lines), ruleFlag{allowFileFlag, o.learn})
	}
	for _, f := range lines {
		count[f.name]++
		line, err := f.line(count[f.name])
		if err != nil {
			return err
		}
		if err := c.Add(line); err != nil {
			return err
		}
	}
	c.Sandbox = true
	c.Fence, c.AllowMetadata, c.Gateway, c.Proxy = false, nil, nil, []netip.AddrPort{sandboxProxy}
	c.Audit.Stream = audit.Nowhere
	var err error
	if o.audit != "" {
		c.Audit.Path, err = filepath.Abs(o.audit)
		c.Lines["audit"] = verdict.Origin{File: "-audit", Line: 1}
	}
	if err == nil && c.Via == nil {
		c.Via, err = viaFromEnvironment()
	}
	if err != nil {
		return err
	}
	return c.Check()
}

// proxyVariables are in the order in which they are tried for via.
var proxyVariables = []string{"https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"}

func viaFromEnvironment() (*config.Via, error) {
	for _, name := range proxyVariables {
		if value := os.Getenv(name); value != "" {
			via, err := config.ParseVia(value)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			return via, nil
		}
	}
	return nil, nil
}

// proxiedEnvironment points the proxy variables that are set at the guard, which takes any password out of
// them too. It exempts loopback, since the guard would take that for the host's.
func proxiedEnvironment(env []string) []string {
	proxied := false
	for i, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if value != "" && (slices.Contains(proxyVariables, name) || strings.EqualFold(name, "ftp_proxy")) {
			env[i], proxied = name+"=http://"+sandboxProxy.String(), true
		}
	}
	if !proxied {
		return env
	}
	exempt := "localhost,127.0.0.1,::1"
	if old := cmp.Or(os.Getenv("NO_PROXY"), os.Getenv("no_proxy")); old == "*" {
		exempt = old
	} else if old != "" {
		exempt = old + "," + exempt
	}
	env = slices.DeleteFunc(env, func(entry string) bool {
		return strings.HasPrefix(entry, "NO_PROXY=") || strings.HasPrefix(entry, "no_proxy=")
	})
	return append(env, "NO_PROXY="+exempt, "no_proxy="+exempt)
}
