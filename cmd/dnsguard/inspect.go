package main

import (
	"errors"
	"fmt"
	golog "log"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/client-go/rest"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

// inspection is a Corefile that has passed every check of a start, but binds and writes nothing.
type inspection struct {
	chain *chain
	plan  *service.Plan
}

// offlineInput is a Corefile whose kubernetes plugin gets an endpoint that nothing dials.
type offlineInput struct{ caddy.Input }

// setupKubernetes is the plugin's own setup, but it lets an offlineInput load outside a cluster.
func setupKubernetes(c *caddy.Controller) error {
	if _, offline := c.Get(chainKey{}).(*chain).text.(offlineInput); offline {
		var tokens []caddyfile.Token
		for c.Next() {
			tokens = append(tokens, caddyfile.Token{File: c.File(), Line: c.Line(), Text: c.Val()})
		}
		last := tokens[len(tokens)-1]
		add := func(lines int, text string) {
			tokens = append(tokens, caddyfile.Token{File: last.File, Line: last.Line + lines, Text: text})
		}
		if last.Text == "}" {
			tokens = tokens[:len(tokens)-1]
		} else {
			add(0, "{")
		}
		add(1, "endpoint")
		add(1, "http://unused.invalid")
		add(2, "}")
		c.Dispenser = caddyfile.NewDispenserTokens(last.File, tokens)
	}
	setup, err := caddy.DirectiveAction(serverType, "kubernetes")
	if err != nil {
		return err
	}
	return setup(c)
}

// inspect loads the Corefile at path for a subcommand. Outside a cluster the
// kubernetes plugin does not even load; for a subcommand that never resolves,
// it gets an endpoint that nothing dials.
func inspect(path string, resolves bool) (*inspection, error) {
	text, err := readCorefile(path)
	if err != nil {
		return nil, err
	}
	golog.SetFlags(0)
	ch, err := loadChain(text)
	if errors.Is(err, rest.ErrNotInCluster) && !resolves {
		ch, err = loadChain(offlineInput{text})
	}
	switch {
	case errors.Is(err, rest.ErrNotInCluster):
		return nil, fmt.Errorf(`%s needs a cluster: run this in the guard's pod with kubectl exec, or give the kubernetes plugin a "kubeconfig PATH" line`, path)
	case err != nil:
		return nil, err
	case len(ch.guards.Blocks) == 0:
		return nil, fmt.Errorf(`%s has no guard, so it judges nothing: add the line "guard" to its server block`, path)
	}
	plan, err := service.New(clog.NewWithPlugin("guard")).Prepare(ch.guards.Blocks...)
	if err != nil {
		return nil, guard.Error(err)
	}
	return &inspection{ch, plan}, nil
}

// Lint returns what in the Corefile is probably not meant.
func (in *inspection) Lint() (warnings []policy.Warning) {
	for i, p := range in.plan.Policies {
		warnings = append(warnings, p.Lint()...)
		if gateway := in.plan.Blocks[i].Config.GatewayRules(); gateway != nil {
			warnings = append(warnings, p.LintGateway(gateway)...)
		}
	}
	return append(warnings, in.chain.guards.Warnings...)
}

// Rules returns the rules that bind each profile, by its name; "" stands for a
// guard without profiles. A deny list is one rule with only its File.
func (in *inspection) Rules() map[string][]verdict.Rule {
	rules := map[string][]verdict.Rule{}
	for _, p := range in.plan.Policies {
		for _, profile := range p.Profiles {
			rules[profile.Name] = append(rules[profile.Name], profile.Rules()...)
		}
	}
	return rules
}
