package guard

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/service"
)

// Corefile is the guards of one Corefile, as a service takes them.
type Corefile struct {
	Blocks    []service.Block
	Listeners []*Listener // those without a guard too
	PodBlocks []PodBlock
	Warnings  []policy.Warning

	guards []*Guard // by the index of Blocks
}

// Load checks the guards against the whole Corefile, once its servers are made. Any of its controllers will do for c.
// It is for a server that watches the cluster itself, and so gives each of PodBlocks its Identifier.
func Load(c *caddy.Controller, text caddy.Input) (*Corefile, error) { return load(c, text, true) }

func load(c *caddy.Controller, text caddy.Input, serverWatches bool) (*Corefile, error) {
	f := &Corefile{guards: guardsOf(c)}
	parsed, err := caddyfile.Parse(text.Path(), bytes.NewReader(text.Body()), nil)
	if err != nil {
		return nil, err
	}
	if f.Listeners, err = listeners(*c, f.guards); err != nil {
		return nil, err
	}
	for _, g := range f.guards {
		if err := f.add(g, parsed[g.index], serverWatches); err != nil {
			return nil, Error(err)
		}
	}
	for _, l := range f.Listeners {
		if err := cmp.Or(l.check(), l.checkSpellings()); err != nil {
			return nil, Error(err)
		}
	}
	return f, nil
}

func (f *Corefile) add(g *Guard, parsed caddyfile.ServerBlock, serverWatches bool) error {
	if err := g.checkOrder(); err != nil {
		return err
	}
	identifier, err := f.identify(g, parsed, serverWatches)
	if err != nil {
		return err
	}
	g.dns64 = g.block.Handler("dns64") != nil
	shareTimeout(g.block.Handler("forward"), parsed.Tokens["forward"], g.conf.Timeout)
	block := service.Block{Config: g.conf, Upstream: g.exchange, UpstreamID: linesAfterGuard(parsed), Identifier: identifier}
	for _, l := range f.Listeners {
		for _, z := range l.zones {
			if z.guard == g {
				block.Routes = append(block.Routes, service.Route{Zone: z.Zone, Transport: l.Transport, Addr: l.Addr, View: z.ViewName})
			}
		}
	}
	f.Blocks = append(f.Blocks, block)
	if g.next == nil {
		f.Warnings = append(f.Warnings, policy.Warning{At: g.conf.At, Text: "no plugin after the guard can answer, so no name resolves: add forward to the block"})
	}
	return nil
}

// linesAfterGuard returns the text of the plugins that are the guard's upstream.
func linesAfterGuard(block caddyfile.ServerBlock) string {
	var text strings.Builder
	for _, directive := range dnsserver.Directives[slices.Index(dnsserver.Directives, pluginName)+1:] {
		for _, token := range block.Tokens[directive] {
			fmt.Fprintf(&text, "%q", token.Text)
		}
	}
	return text.String()
}

// Bind has the plugins hand their queries to the guards that a service made of Blocks.
func (f *Corefile) Bind(inForce []*service.Guard) {
	for i, g := range f.guards {
		g.inForce.Store(inForce[i])
	}
	for _, w := range f.Warnings {
		log.Warningf("%s: %s", w.At, w.Text)
	}
}

// mayStandAhead are the plugins that are known to make and keep no answers. The guard never sees
// an answer that comes from ahead of it, so every other plugin has to stand behind it.
var mayStandAhead = []string{
	"metadata", "geoip", "cancel", "nsid", "bufsize", "trace", "shed", "prometheus", "errors", "log", "dnstap",
	"loadbalance", "tsig", "rewrite", "autopath", "acl", "header", "minimal", "loop",
}

func (g *Guard) checkOrder() error {
	for _, name := range g.ahead {
		if !slices.Contains(mayStandAhead, name) {
			return config.ErrorAt(g.conf.At, "this build runs %s ahead of the guard, so its answers would go unjudged: remove it from the block, or move it below guard in plugin.cfg", name)
		}
	}
	return nil
}
