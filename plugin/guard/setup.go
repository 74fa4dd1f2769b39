package guard

import (
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

var log = clog.NewWithPlugin(pluginName)

func init() {
	plugin.Register(pluginName, setup)
	dnsserver.EnableChaos[pluginName] = struct{}{}
}

func setup(c *caddy.Controller) error {
	if err := Setup(c); err != nil {
		return err
	}
	followInstance(c)
	return nil
}

// Setup reads one guard block and starts nothing. It is for a server that does its
// own reloads, and so calls Load and applies the result itself.
func Setup(c *caddy.Controller) error {
	block := dnsserver.GetConfig(c)
	conf, err := parse(c, block.Root)
	if err != nil {
		return Error(err)
	}
	g := &Guard{conf: conf, block: block, index: c.ServerBlockIndex}
	for _, link := range block.Plugin { // CoreDNS links each again, to its real successor.
		g.ahead = append(g.ahead, link(g).Name())
	}
	c.Set(guardsKey{}, append(guardsOf(c), g))
	block.AddPlugin(func(next plugin.Handler) plugin.Handler {
		g.next = next
		return g
	})
	return nil
}

type guardsKey struct{}

// guardsOf returns the guards of the Corefile that c belongs to.
func guardsOf(c *caddy.Controller) []*Guard {
	guards, _ := c.Get(guardsKey{}).([]*Guard)
	return guards
}

// Error marks an error as the plugin's. It leaves nil as it is.
func Error(err error) error {
	if err == nil {
		return nil
	}
	return plugin.Error(pluginName, err)
}

func parse(c *caddy.Controller, root string) (*config.Config, error) {
	guards, err := readLines(c)
	switch {
	case err != nil:
		return nil, err
	case len(guards) > 1:
		return nil, config.ErrorAt(guards[1].At, "the block already has a guard at %s: put all its lines between one pair of braces", guards[0].At)
	case len(guards[0].Args) > 0:
		return nil, config.ErrorAt(guards[0].At, "guard takes no arguments, since it judges every name: put its lines between braces")
	}
	return config.Parse(guards[0].Block, guards[0].At, root)
}

// readLines reads up to the brace that closes the block, or to the end. CoreDNS has already checked
// that braces pair up. The dispenser's own NextBlock does not nest, and would let a profile swallow what follows it.
func readLines(c *caddy.Controller) ([]*config.Line, error) {
	lines := []*config.Line{}
	var open *config.Line // the line that a further word would belong to
	for c.Next() {
		at := verdict.Origin{File: c.File(), Line: c.Line()}
		switch word := c.Val(); {
		case word == "}":
			return lines, nil
		case word == "{" && open == nil:
			return nil, config.ErrorAt(at, "this { opens nothing: put it after guard or after profile NAME")
		case word == "{":
			var err error
			if open.Block, err = readLines(c); err != nil {
				return nil, err
			}
			open = nil
		case word == "":
			return nil, config.ErrorAt(at, "a value is empty: is an environment variable unset?")
		case open != nil && open.At == at:
			open.Args = append(open.Args, word)
		default:
			open = &config.Line{Word: strings.ToLower(word), At: at}
			lines = append(lines, open)
		}
	}
	return lines, nil
}
