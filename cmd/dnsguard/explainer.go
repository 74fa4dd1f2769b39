package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// explainer judges as a Corefile's guard would, through that Corefile's own upstream.
type explainer struct {
	engine *engine.Engine
}

// explainer starts the upstream of the guard that serves a target.
func (in *inspection) explainer(target verdict.Target) (*explainer, error) {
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
	for _, w := range slices.Concat(e.Settings().Policy.Hazards(), in.chain.guards.Warnings) {
		clog.NewWithPlugin("guard").Warningf("%s: %s", w.At, w.Text)
	}
	return &explainer{e}, nil
}

// profiles returns the identity of the named profile, or of each if the name is empty.
func (x *explainer) profiles(name string) (found []engine.Identity, err error) {
	var names []string
	for _, profile := range x.engine.Settings().Policy.Profiles {
		names = append(names, profile.Name)
		if name == "" || strings.EqualFold(name, profile.Name) {
			found = append(found, engine.Identity{Profile: profile})
		}
	}
	switch {
	case found != nil:
		return found, nil
	case names[0] == "":
		return nil, errors.New("the guard has no profiles: leave out -profile")
	default:
		return nil, fmt.Errorf("the guard has no profile %q: it has %s", name, strings.Join(names, ", "))
	}
}

// explanation is what one client gets for one target.
type explanation struct {
	target   verdict.Target
	settings *engine.Settings
	profile  *policy.Profile // nil if the client has none
	verdict  engine.Verdict

	// gateway is what comes of dialling the gateway, if the client's answer points there.
	gateway *verdict.Route
	// via is what comes of a proxied connection, if the guard has a via line.
	via *verdict.Route
	// owner is an allowed host that has the target's address, if the target is a denied bare one.
	owner verdict.Host
}

func (x *explainer) explain(who engine.Identity, target verdict.Target) *explanation {
	who.Pending = false // Nothing that it could wait for will change.
	client := engine.Client{Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}), As: &who}
	e := &explanation{target: target, settings: x.engine.Settings(), profile: who.Profile}
	x.engine.Judge(client, target, &e.verdict)
	if who.Profile == nil {
		return e
	}
	if e.settings.Config.Gateway != nil && !e.verdict.Denied() {
		e.gateway = x.throughGateway(client, target)
	}
	if e.settings.Config.Via != nil {
		e.via = x.engine.Route(client, namedConnection(verdict.WayProxy, target))
	}
	if target.Addr.IsValid() && e.verdict.Denied() {
		e.owner = x.ownerOf(client, target.Addr)
	}
	return e
}

// namedConnection is one that names its target, on 443 unless that has a port.
func namedConnection(way verdict.Way, target verdict.Target) *verdict.Connection {
	if target.Port == 0 {
		target.Port = verdict.HTTPSPort
	}
	return &verdict.Connection{Way: way, Protocol: verdict.TCP, Evidence: verdict.Name, Target: target}
}

// throughGateway returns nil if the client is told the host's own addresses.
func (x *explainer) throughGateway(client engine.Client, target verdict.Target) *verdict.Route {
	var told engine.Verdict
	x.engine.Decide(&engine.Question{Client: client, Name: target.String(), Type: dns.TypeTXT, Class: dns.ClassCHAOS}, &told)
	switch {
	case !told.Gateway:
		return nil
	case target.Port == 0:
		return &verdict.Route{Decision: told.Decision}
	case verdict.IsWebPort(target.Port):
		return x.engine.Route(client, namedConnection(verdict.WayGateway, target))
	case !x.engine.Settings().Config.Gateway.Ports.Contains(target.Port):
		return &verdict.Route{Decision: verdict.Decision{Reason: verdict.ConnectionBlocked}}
	default:
		return x.engine.Route(client, &verdict.Connection{Way: verdict.WayGateway, Protocol: verdict.TCP, Evidence: verdict.Unread, Target: verdict.Target{Port: target.Port}})
	}
}

// ownerOf looks among the hosts that the client's rules spell out for one that has addr now.
func (x *explainer) ownerOf(client engine.Client, addr netip.Addr) verdict.Host {
	const maxHosts, atOnce = 128, 32 // With upstream dead, that is four timeouts.
	hosts := client.As.Profile.ExactHosts(maxHosts)
	has := make([]bool, len(hosts))
	var lookups errgroup.Group
	lookups.SetLimit(atOnce)
	for i, host := range hosts {
		lookups.Go(func() error {
			var v engine.Verdict
			x.engine.Judge(client, verdict.Target{Host: host}, &v)
			has[i] = !v.Denied() && slices.Contains(v.Addrs, addr.Unmap())
			return nil
		})
	}
	_ = lookups.Wait() // No lookup returns an error.
	if i := slices.Index(has, true); i >= 0 {
		return hosts[i]
	}
	return ""
}

// leftToVia reports whether upstream cannot resolve the host, but the via proxy is given its name.
func (e *explanation) leftToVia() bool { return e.verdict.Denied() && e.via != nil && !e.via.Denied() }

// exitCode is 0 if the client can reach the target, 1 if not, and 2 if there is no verdict.
func (e *explanation) exitCode() int {
	switch {
	case e.leftToVia():
		return 0
	case e.verdict.Reason.Transient():
		return exitUsage
	case e.verdict.Denied(), e.gateway != nil && e.gateway.Denied():
		return 1
	default:
		return 0
	}
}
