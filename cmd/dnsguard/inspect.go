package main

import (
	"errors"
	"fmt"
	golog "log"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"k8s.io/client-go/rest"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/kube/egress"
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

// kubernetesBlock finds the brace that opens the kubernetes plugin's options.
var kubernetesBlock = regexp.MustCompile(`(?m)^[ \t]*kubernetes\s[^\n#{]*\{`)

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
		offline := kubernetesBlock.ReplaceAll(text.Body(), []byte("$0 endpoint http://unused.invalid"))
		ch, err = loadChain(caddy.CaddyfileInput{Contents: offline, Filepath: path, ServerTypeName: serverType})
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

// Lint returns how many rules the Corefile has, and what in it is probably not meant.
func (in *inspection) Lint() (rules int, warnings []policy.Warning) {
	for i, p := range in.plan.Policies {
		rules, warnings = rules+p.Len(), append(warnings, p.Lint()...)
		if gateway := egress.GatewayOf(in.plan.Blocks[i].Config); gateway != nil {
			warnings = append(warnings, p.LintGateway(gateway)...)
		}
	}
	return rules, append(warnings, in.chain.guards.Warnings...)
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

// explanation is the verdict that one profile gets.
type explanation struct {
	Profile *policy.Profile
	// OpenByDefault says that the first allow line would deny every other name.
	OpenByDefault bool
	Verdict       engine.Verdict
}

// Explain judges a target as the server would, through the Corefile's own
// upstream: for the named profile, or for each if the name is empty.
func (in *inspection) Explain(profileName string, target verdict.Target) ([]*explanation, error) {
	e, err := in.plan.Engine(target.Name())
	if err != nil {
		return nil, err
	}
	if err := checkNotFenced(); err != nil {
		return nil, err
	}
	if err := in.chain.startUpstream(); err != nil {
		return nil, err
	}
	settings := e.Settings()
	for _, w := range slices.Concat(settings.Policy.Hazards(), in.chain.guards.Warnings) {
		clog.NewWithPlugin("guard").Warningf("%s: %s", w.At, w.Text)
	}
	var found []*explanation
	var names []string
	for _, profile := range settings.Policy.Profiles {
		names = append(names, profile.Name)
		if profileName == "" || strings.EqualFold(profileName, profile.Name) {
			x := &explanation{Profile: profile, OpenByDefault: service.UnlistedByDefault(settings, policy.UnlistedAllow)}
			e.Judge(engine.Client{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), As: &engine.Identity{Profile: profile}}, target, &x.Verdict)
			found = append(found, x)
		}
	}
	switch {
	case found != nil:
		return found, nil
	case names[0] == "":
		return nil, errors.New("the guard has no profiles: leave out -profile")
	default:
		return nil, fmt.Errorf("the guard has no profile %q: it has %s", profileName, strings.Join(names, ", "))
	}
}
