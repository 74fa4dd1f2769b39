package guard

import (
	"bytes"
	"cmp"
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/coredns/caddy"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/lists"
)

// deployment is the guards of one CoreDNS instance. Its life is prepare, start,
// commit and stop. A reload starts the next one beside it: if all of that
// instance comes up, this one stops and the next commits; if not, the next stops.
type deployment struct {
	controller caddy.Controller
	guards     []*Guard
	lists      *lists.Lists
	before     *deployment // the one that a reload replaces, until commit
	listeners  []*listener
	ports      map[netip.AddrPort]*port
	fence      fenceUse

	// The process's mutex guards these.
	after   *deployment // the one that a reload has started
	cancel  context.CancelFunc
	stopped bool
}

type deploymentKey struct{}

// deploymentOf returns the deployment of the instance that c is setting up.
func deploymentOf(c *caddy.Controller) *deployment {
	if d, ok := c.Get(deploymentKey{}).(*deployment); ok {
		return d
	}
	d := &deployment{controller: *c, lists: lists.New(), ports: map[netip.AddrPort]*port{}}
	c.Set(deploymentKey{}, d)
	if !inspected(c, d) {
		process.adopt(c, d)
	}
	return d
}

// prepare checks the guards against the whole Corefile, once all its plugins are chained. It opens nothing.
func (d *deployment) prepare() (err error) {
	for _, g := range d.guards {
		if err := g.checkOrder(); err != nil {
			return err
		}
		if err := d.checkAudit(g); err != nil {
			return err
		}
		if g.identity, err = newIdentity(g.conf, g.block); err != nil {
			return err
		}
		g.dns64 = g.block.Handler("dns64") != nil
	}
	if d.listeners, err = listeners(d.controller, d.guards); err != nil {
		return err
	}
	for _, l := range d.listeners {
		if err := l.check(); err != nil {
			return err
		}
	}
	for _, g := range d.guards {
		hindered := func(l *listener) bool { return l.has(g) && l.obstacle() != "" }
		g.direct = g.block.Handler("prometheus") == nil && !slices.ContainsFunc(d.listeners, hindered)
	}
	return d.checkFence()
}

func (d *deployment) checkAudit(g *Guard) error {
	if _, err := os.Stat(filepath.Dir(g.conf.audit.Path)); err != nil && g.conf.audit.Path != "" {
		return errorAt(g.conf.lines["audit"], "audit: %w: make that directory first", err)
	}
	for _, other := range d.guards {
		if other.conf.audit.Path == g.conf.audit.Path && !bytes.Equal(other.conf.audit.Key, g.conf.audit.Key) {
			return errorAt(other.conf.at, "the guard at %s writes to the same audit output under another audit_key: give both one key, or each its own file", g.conf.at)
		}
	}
	return nil
}

// start opens all that the guards need to answer. Whatever it does, stop can undo.
func (d *deployment) start() (err error) {
	if err := d.prepare(); err != nil {
		return err
	}
	if err := d.planPorts(); err != nil {
		return err
	}
	for _, g := range d.guards {
		if g.audit, err = audit.Open(g.conf.audit); err != nil {
			return errorAt(cmp.Or(g.conf.lines["audit"], g.conf.at), "%w", err)
		}
		g.counters = newCounters(g.engine.Policy())
	}
	if err := d.startFence(); err != nil {
		return err
	}
	d.logWarnings()
	for _, g := range d.guards {
		g.ready.Store(true)
	}
	return nil
}

// commit makes the deployment the one in force, now that its instance is known to be good.
func (d *deployment) commit() {
	var ctx context.Context
	ctx, d.cancel = context.WithCancel(context.Background())
	d.before = nil
	go d.lists.Watch(ctx, d.applyEdits)
	for _, g := range d.guards {
		go g.engine.Store.Sweep(ctx)
	}
}

// stop lets the queries under way finish for up to patience, and closes what
// heir, if there is one, does not go on using.
func (d *deployment) stop(heir *deployment, patience time.Duration) {
	if d.stopped {
		return
	}
	d.stopped = true
	if d.cancel != nil {
		d.cancel()
	}
	var closing []fastpath.Listener
	for addr, p := range d.ports {
		for proto := range p.fronts {
			if f := p.front(proto); f != nil && heir.port(addr).front(proto) == nil {
				f.listener.Yield()
				closing = append(closing, f.listener)
			}
		}
	}
	if !waitFor(patience, d.idle) {
		for _, g := range d.guards {
			g.engine.Store.Abort()
		}
		waitFor(100*time.Millisecond, d.idle)
	}
	for _, l := range closing {
		l.Close(patience / 4)
	}
	d.stopFence(heir)
	var closed sync.WaitGroup
	for _, g := range d.guards {
		if g.audit != nil {
			closed.Go(func() {
				if err := g.audit.Close(); err != nil {
					log.Errorf("Closing the audit output: %v", err)
				}
			})
		}
	}
	closed.Wait()
}

func (d *deployment) idle() bool {
	for _, p := range d.ports {
		for proto := range p.fronts {
			if f := p.front(proto); f != nil && f.binding.Busy() {
				return false
			}
		}
	}
	return !slices.ContainsFunc(d.guards, func(g *Guard) bool { return g.busy.Load() > 0 })
}

func waitFor(patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
