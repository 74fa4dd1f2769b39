package guard

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Inspection is a Corefile that was loaded as for a start, but binds and writes nothing.
type Inspection struct {
	deployment *deployment
	instance   *caddy.Instance
	started    sync.Once
}

var (
	inspecting   atomic.Pointer[Inspection]
	errInspected = errors.New("loaded for inspection")
)

// Inspect loads a Corefile and makes every check that a start makes. It is for
// commands: a process that serves must not call it.
func Inspect(corefile caddy.Input) (*Inspection, error) {
	blocks, err := caddyfile.Parse(corefile.Path(), bytes.NewReader(corefile.Body()), caddy.ValidDirectives(corefile.ServerType()))
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(blocks, func(b caddyfile.ServerBlock) bool { return b.Tokens[pluginName] != nil }) {
		return nil, fmt.Errorf(`%s has no guard, so it judges nothing: add the line "guard" to its server block`, corefile.Path())
	}
	in := new(Inspection)
	inspecting.Store(in)
	defer inspecting.Store(nil)
	if _, err := caddy.Start(corefile); !errors.Is(err, errInspected) {
		return nil, err
	}
	return in, nil
}

// inspected reports whether d is being inspected. If so, it makes the start end
// after the checks. It also drops the start-up steps so far, which are those of
// the plugins ahead of the guard: they would bind ports for health and metrics.
func inspected(c *caddy.Controller, d *deployment) bool {
	in := inspecting.Load()
	if in == nil {
		return false
	}
	instances := caddy.Instances()
	in.deployment, in.instance = d, instances[len(instances)-1]
	in.instance.OnFirstStartup, in.instance.OnStartup = nil, nil
	c.OnFirstStartup(func() error {
		if err := d.prepare(); err != nil {
			return wrap(err)
		}
		return errInspected
	})
	return true
}

// Lint returns how many rules the Corefile has, and what in it is probably not meant.
func (in *Inspection) Lint() (rules int, warnings []policy.Warning) {
	for _, g := range in.deployment.guards {
		rules, warnings = rules+g.engine.Policy().Len(), append(warnings, g.warnings((*policy.Policy).Lint)...)
	}
	return rules, warnings
}

// Rules returns the rules that bind each profile, by its name; "" stands for a
// guard without profiles. A deny list is one rule with only its File.
func (in *Inspection) Rules() map[string][]verdict.Rule {
	rules := map[string][]verdict.Rule{}
	for _, g := range in.deployment.guards {
		for _, profile := range g.engine.Policy().Profiles {
			rules[profile.Name] = append(rules[profile.Name], profile.Rules()...)
		}
	}
	return rules
}

// Explanation is the verdict that one profile gets.
type Explanation struct {
	Profile *policy.Profile
	// OpenByDefault says that the first allow line would deny every other name.
	OpenByDefault bool
	Verdict       engine.Verdict
}

// Explain decides a verdict query as the server would, through the Corefile's
// own upstream: for the named profile, or for each if the name is empty.
func (in *Inspection) Explain(profileName string, target verdict.Target) ([]*Explanation, error) {
	g, l := in.deployment.guardFor(dns.Fqdn(target.Name()))
	if g == nil {
		return nil, fmt.Errorf("no block with a guard serves %s", target.Name())
	}
	if err := in.start(g, l); err != nil {
		return nil, err
	}
	g.logHazards()
	var found []*Explanation
	var names []string
	for i, profile := range g.engine.Policy().Profiles {
		if names = append(names, profile.Name); profileName == "" || strings.EqualFold(profileName, profile.Name) {
			e := &Explanation{Profile: profile, OpenByDefault: g.unlistedByDefault(policy.UnlistedAllow)}
			asker := engine.Asker{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Profile: policy.ProfileID(i + 1)}
			g.engine.Decide(&engine.Question{Asker: asker, Name: target.String(), Type: dns.TypeTXT, Class: dns.ClassCHAOS}, &e.Verdict)
			found = append(found, e)
		}
	}
	if found == nil && names[0] == "" {
		return nil, errors.New("the guard has no profiles: leave out -profile")
	} else if found == nil {
		return nil, fmt.Errorf("the guard has no profile %q: it has %s", profileName, strings.Join(names, ", "))
	}
	return found, nil
}

// guardFor returns the guard of the narrowest zone that holds name.
func (d *deployment) guardFor(name string) (g *Guard, on *listener) {
	longest := -1
	for _, l := range d.listeners {
		for _, z := range l.zones {
			if z.guard != nil && len(z.Zone) > longest && dns.IsSubDomain(z.Zone, name) {
				g, on, longest = z.guard, l, len(z.Zone)
			}
		}
	}
	return g, on
}

// start starts the plugins after the guard, and makes a server for them to look up CNAME targets through.
func (in *Inspection) start(g *Guard, l *listener) (err error) {
	in.started.Do(func() {
		for _, step := range in.instance.OnStartup {
			err = errors.Join(err, step())
		}
	})
	var zones []*dnsserver.Config
	for _, z := range l.zones {
		zones = append(zones, z.Config)
	}
	server, serverErr := dnsserver.NewServer(l.transport+"://"+l.addr.String(), zones)
	g.server.Store(server)
	return errors.Join(err, serverErr)
}
