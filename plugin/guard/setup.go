package guard

import (
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/policy"
)

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, func(c *caddy.Controller) error { return wrap(setup(c)) })
	dnsserver.EnableChaos[pluginName] = struct{}{}
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return plugin.Error(pluginName, err)
}

// setup reads one guard block and its lists. It starts nothing, since CoreDNS
// cleans up nothing after a Corefile that fails further on.
func setup(c *caddy.Controller) error {
	block := dnsserver.GetConfig(c)
	conf, err := parseConfig(c, block.Root)
	if err != nil {
		return err
	}
	d := deploymentOf(c)
	if err := d.addLists(&conf.spec); err != nil {
		return err
	}
	g := &Guard{conf: conf, block: block, ahead: len(block.Plugin), decorated: block.UDPDecorateWriterFunc != nil}
	conf.store.Exchange = g.exchange
	conf.store.Observe = func(took time.Duration) { resolutions.Observe(took.Seconds()) }
	g.engine = engine.New(policy.Compile(&conf.spec, d.lists.Current()), cache.NewStore(conf.store))
	d.guards = append(d.guards, g)
	if !g.decorated {
		block.UDPDecorateWriterFunc = d.attach
	}
	block.AddPlugin(func(next plugin.Handler) plugin.Handler {
		g.next = next
		return g
	})
	return nil
}
