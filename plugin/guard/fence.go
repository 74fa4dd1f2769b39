package guard

import (
	"net/netip"
	"os"
	"time"

	"github.com/coredns/coredns/plugin/pkg/transport"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/fence"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const fenceWord = "fence"

// sharedFence is the process's fence. A reload hands it from one deployment to the next.
type sharedFence struct {
	*fence.Fence
	reports *fenceReports
}

// fenceUse is one deployment's use of the fence. The zero value is for a deployment without one.
type fenceUse struct {
	shared  *sharedFence
	gate    *fence.Gate
	rules   fence.Rules // set by checkFence
	dropped bool        // a reload has left the fence out
}

// parseFence has nothing to read: config.lines shows that the word was there.
func parseFence(*config, *line) error { return nil }

func (c *config) fenced() bool {
	_, ok := c.lines[fenceWord]
	return ok
}

// startFence makes the guards grant what they answer. At the first start it also
// puts the fence in force; on a reload, that waits for handOverFence.
func (d *deployment) startFence() error {
	conf := d.guards[0].conf // checkFence has seen that the guards agree
	if !conf.fenced() {
		return nil
	}
	if d.fence.shared = d.before.sharedFence(); d.fence.shared == nil {
		reports := new(fenceReports)
		reports.to.Store(d.mainGuard())
		f, err := fence.Open(reports)
		if err != nil {
			return errorAt(conf.lines[fenceWord], "%w", err)
		}
		d.fence.shared = &sharedFence{f, reports}
	}
	var minTTL time.Duration
	for _, g := range d.guards {
		minTTL = max(minTTL, g.conf.store.MinTTL)
	}
	d.fence.gate = d.fence.shared.Gate(d.regrant, minTTL)
	for _, g := range d.guards {
		g.fence, g.engine.Fence = d.fence.shared.Fence, engineGate{d.fence.gate}
	}
	if d.before != nil {
		return nil
	}
	if err := d.applyFence(); err != nil {
		return errorAt(conf.lines[fenceWord], "%w", err)
	}
	return nil
}

func (d *deployment) sharedFence() *sharedFence {
	if d == nil {
		return nil
	}
	return d.fence.shared
}

func (d *deployment) applyFence() error {
	d.fence.shared.reports.to.Store(d.mainGuard())
	if err := d.fence.shared.Apply(d.fence.rules, d.fence.gate); err != nil {
		return err
	}
	if uid := os.Geteuid(); uid == 0 {
		log.Warning("The fence stands, but the guard runs as root, so it lets every root process through: run the agent as another user")
	} else {
		log.Infof("The fence stands; it lets user %d through", uid)
	}
	return nil
}

// handOverFence follows a reload that succeeded. heir is nil if the new Corefile has no guard.
func (d *deployment) handOverFence(heir *deployment) {
	if heir.sharedFence() == nil {
		d.fence.dropped = true
	} else if err := heir.applyFence(); err != nil {
		log.Errorf("No name resolves until the fence follows the new Corefile: %v", err)
	}
}

// reviewFence takes back the grants that edited lists no longer give.
func (d *deployment) reviewFence() {
	if d.fence.shared == nil {
		return
	}
	if err := d.fence.shared.Review(); err != nil {
		log.Errorf("No name resolves until the fence follows the edited list: %v", err)
	}
}

// stopFence lets go of the fence unless heir goes on using it. Only a reload
// without the word takes the table away: after any other end it keeps the pod closed.
func (d *deployment) stopFence(heir *deployment) {
	switch shared := d.fence.shared; {
	case shared == nil || shared == heir.sharedFence():
	case !d.fence.dropped:
		shared.Close()
	default:
		if err := shared.Remove(); err != nil {
			log.Errorf(`The fence still stands; run "dnsguard fence remove": %v`, err)
		} else {
			log.Warning("The fence is removed, since the Corefile no longer asks for it")
		}
	}
}

// regrant judges a grant as the guard would that now gets the queries for its host.
func (d *deployment) regrant(basis *fence.Basis) ([]netip.Addr, verdict.Ports) {
	g := d.guards[0]
	if len(d.guards) > 1 {
		if g, _ = d.guardFor(dns.Fqdn(string(basis.Host))); g == nil {
			return nil, nil
		}
	}
	return g.engine.Regrant(engine.Basis(*basis))
}

// mainGuard is the guard that judges bare addresses: that of the root zone, or else the first.
func (d *deployment) mainGuard() *Guard {
	if g, _ := d.guardFor("."); g != nil {
		return g
	}
	return d.guards[0]
}

// plainListeners returns where guards answer plain DNS. The main guard's come first, since port 53 leads to the first.
func (d *deployment) plainListeners() []netip.AddrPort {
	var mains, others []netip.AddrPort
	main := d.mainGuard()
	for _, l := range d.listeners {
		switch {
		case l.transport != transport.DNS || l.guard() == nil || l.addr.Port() == 0 || l.addr.Addr().Zone() != "":
		case l.has(main):
			mains = append(mains, l.addr)
		default:
			others = append(others, l.addr)
		}
	}
	return append(mains, others...)
}

// status is what the guard says of its fence, which covers only a client in the guard's own network namespace.
func (g *Guard) status(client netip.Addr) verdict.Status {
	if g.fence == nil || !g.fence.Stats().Standing || !isOwn(client) {
		return verdict.Status{}
	}
	return verdict.Status{Fenced: true, ExemptUID: uint32(os.Geteuid())}
}

// engineGate is a gate as the engine calls it.
type engineGate struct{ *fence.Gate }

func (g engineGate) Grant(basis engine.Basis, addrs []netip.Addr, ports verdict.Ports, ttl time.Duration, now time.Time) error {
	err := g.Gate.Grant((*fence.Basis)(&basis), addrs, ports, ttl, now)
	if err != nil {
		reportRefusal(err)
	}
	return err
}
