package guard

import (
	"context"
	"io"
	golog "log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/logpipe"
)

const (
	// reloadPatience lets a resolution that began before a reload take the default timeout.
	reloadPatience = 4 * time.Second
	// exitPatience leaves room to close the audit output within 5 s of a SIGTERM.
	exitPatience = time.Second
)

// lifecycle turns CoreDNS's callbacks into the steps of deployments. It uses the
// old instance's callbacks to learn how a reload ended, since only those fire
// when the new Corefile fails or has no guard.
type lifecycle struct {
	mu        sync.Mutex
	reloading *deployment
	running   atomic.Pointer[[]*deployment] // for metrics, which must not wait for a reload
}

var process lifecycle

// Running reports whether a guard is serving in this process.
func Running() bool { return len(process.deployments()) > 0 }

func (p *lifecycle) deployments() []*deployment {
	if running := p.running.Load(); running != nil {
		return *running
	}
	return nil
}

// replace takes old out of the running deployments and commits next. Either may be nil.
func (p *lifecycle) replace(old, next *deployment) {
	running := slices.DeleteFunc(slices.Clone(p.deployments()), func(d *deployment) bool { return d == old })
	if next != nil {
		next.commit()
		running = append(running, next)
	}
	p.running.Store(&running)
}

// handOn gives a query that came to a retired guard to the server now on its address, if there
// is one. CoreDNS does not stop a server that is still starting, which then reads on for good.
func (p *lifecycle) handOn(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) {
	old, ok := ctx.Value(dnsserver.Key{}).(*dnsserver.Server)
	if !ok || r.IsTsig() != nil { // The new server would take the signature as checked.
		return
	}
	for _, d := range p.deployments() {
		if now := d.portOf(old); now != nil && now.attached() && now.server != nil {
			now.server.ServeDNS(serverContext(now.server), w, r)
			return
		}
	}
}

func (p *lifecycle) adopt(c *caddy.Controller, d *deployment) {
	step := func(f func(*deployment) error) func() error {
		return func() error {
			p.mu.Lock()
			defer p.mu.Unlock()
			return wrap(f(d))
		}
	}
	p.mu.Lock()
	d.before = p.reloading
	p.mu.Unlock()
	c.OnStartup(step(p.startup))
	c.OnRestart(step(p.restart))
	c.OnRestartFailed(step(p.restartFailed))
	c.OnShutdown(step(p.shutdown))
	c.OnFinalShutdown(step(p.exit))
}

func (p *lifecycle) startup(d *deployment) error {
	boundLog()
	if err := d.start(); err != nil {
		d.stop(d.before, 0)
		return err
	}
	if d.before == nil {
		p.replace(nil, d)
	} else {
		d.before.after = d
	}
	return nil
}

func (p *lifecycle) restart(d *deployment) error {
	d.settle()
	p.reloading = d
	go func() {
		for p.stillReloading(d) {
			fastpath.Unstick()
		}
	}()
	return nil
}

// stillReloading waits a little, and reports whether the reload of d has not ended yet.
func (p *lifecycle) stillReloading(d *deployment) bool {
	time.Sleep(100 * time.Millisecond)
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.reloading == d
}

func (p *lifecycle) restartFailed(d *deployment) error {
	reloadFailures.Inc()
	if d.after != nil {
		d.after.stop(d, 0)
	}
	p.reloading, d.after = nil, nil
	return nil
}

// shutdown ends a reload that succeeded. Before an exit it does nothing, so that the guard answers through health's lameduck.
func (p *lifecycle) shutdown(d *deployment) error {
	if p.reloading != d || d.stopped {
		return nil
	}
	d.handOverFence(d.after)
	if d.after != nil {
		d.after.settle()
	}
	p.replace(d, d.after)
	for _, g := range d.guards {
		g.retired.Store(true)
	}
	d.stop(d.after, reloadPatience)
	p.reloading, d.after = nil, nil
	return nil
}

func (p *lifecycle) exit(d *deployment) error {
	d.stop(d.after, exitPatience)
	p.replace(d, nil)
	return nil
}

// boundLog keeps CoreDNS's own log from hanging on an output that audit lines have filled.
var boundLog = sync.OnceFunc(func() {
	var out io.Writer = os.Stdout
	if !clog.IsJSON() {
		out = golog.Writer()
	}
	clog.SetOutput(logpipe.New(out))
})
