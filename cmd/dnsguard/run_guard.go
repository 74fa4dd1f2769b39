package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/control"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/sandbox"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// runGuard is the guard of one sandbox.
type runGuard struct {
	service       *service.Service
	log           *runLog
	control       *control.Server
	record        *runRecord
	learnFile     *os.File // nil without -learn
	openByDefault bool     // the first allow rule would deny every other name
	dns           sockets
	proxies       []io.Closer

	mu     sync.Mutex
	blocks []service.Block // nil once closed
	added  []policy.Pattern
}

func newRunGuard(o *runOptions) (g *runGuard, err error) {
	g = &runGuard{log: new(runLog), record: newRunRecord()}
	if o.learn != "" {
		// It is opened now, so that the command cannot put another file in its place.
		if g.learnFile, err = os.OpenFile(o.learn, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o666); err != nil {
			return nil, fmt.Errorf("-learn: %w", err)
		}
	}
	if g.blocks, err = o.blocks(); err != nil {
		return nil, err
	}
	g.service = service.New(g.log)
	if err := g.service.Apply(g.blocks...); err != nil {
		return nil, err
	}
	g.log.printWarnings()
	g.openByDefault = service.UnlistedByDefault(g.service.Guards()[0].Settings(), policy.UnlistedAllow)

	// An early request waits until control is set.
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.control, err = control.Listen(g.allow); err != nil {
		g.service.Close()
		return nil, err
	}
	g.service.Subscribe(func(d verdict.Decision, at time.Time) {
		g.record.add(&d, at)
		g.control.Publish(control.Event{Decision: d, At: at, Offer: g.record.offer(&d, at)})
	})
	return g, nil
}

func (g *runGuard) serve(l sandbox.Listeners) error {
	if err := g.dns.adopt(l.DNSStreams, l.DNSPackets, g.dnsHandler()); err != nil {
		return err
	}
	for _, listener := range l.Redirected {
		g.service.ServeProxy(listener, proxy.Entrance{Way: verdict.WayRun, Client: engine.SandboxClient})
		g.proxies = append(g.proxies, listener)
	}
	for _, listener := range l.Proxy {
		g.service.ServeProxy(listener, proxy.Entrance{Way: verdict.WayProxy, Client: engine.SandboxClient})
		g.proxies = append(g.proxies, listener)
	}
	return nil
}

// dnsHandler gives each query to the guard of its zone.
func (g *runGuard) dnsHandler() *fastpath.Handler {
	if root := g.service.GuardFor("."); root != nil && len(g.service.Guards()) == 1 {
		return root.Handler()
	}
	return &fastpath.Handler{Timeouts: fastpath.DefaultTimeouts, Normal: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
		if len(r.Question) == 1 {
			if guard := g.service.GuardFor(r.Question[0].Name); guard != nil {
				guard.Handler().Normal.ServeDNS(w, r)
				return
			}
		}
		_ = w.WriteMsg(new(dns.Msg).SetRcode(r, dns.RcodeRefused))
	})}
}

// allow puts further rules in force, all or none. No file is read again.
func (g *runGuard) allow(rules []string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.blocks == nil {
		return fmt.Errorf("sandbox %d has ended", os.Getpid())
	}
	added := slices.Clone(g.added)
	for _, rule := range rules {
		patterns, err := policy.ParseAllow(rule)
		if err != nil {
			return err
		}
		// A preset is of use as long as one of its names opens.
		if !slices.ContainsFunc(patterns, func(p policy.Pattern) bool { return g.checkWidening(p) == nil }) {
			return fmt.Errorf("no rule was added, since %s would stay blocked: %w", rule, g.checkWidening(patterns[0]))
		}
		added = append(added, patterns...)
	}
	set := new(policy.AllowSet)
	for i, pattern := range added {
		set.Add(pattern, nil, verdict.Origin{File: "dnsguard allow", Line: i + 1})
	}
	blocks := slices.Clone(g.blocks)
	for i := range blocks {
		blocks[i].Widening.Added = set
	}
	if err := g.service.Apply(blocks...); err != nil {
		return err
	}
	g.added = added
	g.control.Withdraw(func(e control.Event) bool {
		return slices.ContainsFunc(added, func(p policy.Pattern) bool { return p.String() == e.Offer })
	})
	return nil
}

// checkWidening returns the reason why adding a pattern would not open it, or nil.
func (g *runGuard) checkWidening(pattern policy.Pattern) error {
	guard := g.service.GuardFor(string(pattern.Sample()))
	if guard == nil {
		return errors.New("no block of the Corefile serves it")
	}
	profile := guard.Settings().Identify(engine.Client{Addr: engine.SandboxClient}).Profile
	if profile == nil {
		return fmt.Errorf("no profile matches the command, which is the client %s", engine.SandboxClient)
	}
	return profile.CheckWidening(pattern)
}

// close ends the guard once the command has. Every decision is in the record when it returns.
func (g *runGuard) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.blocks = nil
	ctx, cancel := context.WithTimeout(context.Background(), sandbox.FlushTime)
	defer cancel()
	g.service.Flush(ctx)
	g.dns.shutDown(g.service) // It may abort resolutions, which the last connections still needed.
	for _, listener := range g.proxies {
		_ = listener.Close()
	}
	g.service.Close()
	g.control.Close()
	g.log.printWarnings()
}

// maxRunWarnings is how many different warnings one run prints.
const maxRunWarnings = 20

// runLog keeps the service's messages off the command's screen. Only errors are printed while it runs.
type runLog struct {
	mu       sync.Mutex
	warnings []string
	printed  int
}

func (*runLog) Infof(string, ...any) {}

func (l *runLog) Warningf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text := fmt.Sprintf(format, args...); len(l.warnings) < maxRunWarnings && !slices.Contains(l.warnings, text) {
		l.warnings = append(l.warnings, text)
	}
}

func (*runLog) Errorf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "dnsguard: "+format+"\n", args...)
}

// printWarnings prints those that are new.
func (l *runLog) printWarnings() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, text := range l.warnings[l.printed:] {
		fmt.Fprintln(os.Stderr, "dnsguard: warning:", text)
	}
	l.printed = len(l.warnings)
}
