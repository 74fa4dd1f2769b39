package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"

	"github.com/dnsguard/dnsguard/plugin/guard"
)

// chain is one Corefile's plugins, in CoreDNS servers that have no sockets.
type chain struct {
	text     caddy.Input
	instance *caddy.Instance
	servers  []caddy.Server
	guards   *guard.Corefile

	controller *caddy.Controller // any of the instance's
	plugins    []*pluginSteps    // in the order of a query
}

// pluginSteps is what one directive of one block wants done at each stage of its life.
type pluginSteps struct {
	name                            string
	start, pause, resume, stop, end []func() error
	started                         bool
}

type chainKey struct{}

// registerDirectives lets loadChain set up each plugin. An instance that caddy has not
// started has no server type, and so sees only the plugins that are registered for none.
func registerDirectives(own map[string]caddy.SetupFunc) {
	for _, name := range dnsserver.Directives {
		setup := own[name]
		if setup == nil {
			var err error
			if setup, err = caddy.DirectiveAction(serverType, name); err != nil {
				panic(err) // Its import is missing.
			}
		}
		caddy.RegisterPlugin(name, caddy.Plugin{Action: func(c *caddy.Controller) error {
			defer c.Get(chainKey{}).(*chain).takeSteps(name, c)
			return setup(c)
		}})
	}
}

// takeSteps moves the callbacks that a directive has just registered out of the instance.
func (ch *chain) takeSteps(name string, c *caddy.Controller) {
	i := ch.instance
	ch.controller = c
	ch.plugins = append(ch.plugins, &pluginSteps{name: name, start: i.OnStartup, pause: i.OnRestart, resume: i.OnRestartFailed, stop: i.OnShutdown, end: i.OnFinalShutdown})
	i.OnStartup, i.OnRestart, i.OnRestartFailed, i.OnShutdown, i.OnFinalShutdown = nil, nil, nil, nil, nil
}

// loadChain reads a Corefile and makes every check that needs no list, socket or output.
func loadChain(text caddy.Input) (*chain, error) {
	ch := &chain{text: text}
	ch.instance = &caddy.Instance{Storage: map[any]any{chainKey{}: ch}}
	if err := safely(ch.load); err != nil {
		return nil, errors.Join(err, ch.stop())
	}
	return ch, nil
}

func (ch *chain) load() (err error) {
	if err := caddy.ValidateAndExecuteDirectives(ch.text, ch.instance, false); err != nil {
		return err
	}
	if ch.controller == nil {
		return fmt.Errorf(`%s names no plugin: add the line "guard" to its server block`, ch.text.Path())
	}
	if ch.servers, err = ch.controller.Context().MakeServers(); err != nil {
		return err
	}
	if ch.guards, err = guard.Load(ch.controller, ch.text); err != nil {
		return err
	}
	for _, l := range ch.guards.Listeners {
		if server := ch.serverOf(l); server != nil {
			l.SetServer(server)
		}
	}
	return nil
}

// serverOf returns the server of a plain or TLS listener, and nil for any other.
func (ch *chain) serverOf(l *guard.Listener) *dnsserver.Server {
	for _, s := range ch.servers {
		if server := streamServer(s); server != nil && slices.Contains(l.Servers, server.Addr) {
			return server
		}
	}
	return nil
}

func streamServer(s caddy.Server) *dnsserver.Server {
	switch s := s.(type) {
	case *dnsserver.Server:
		return s
	case *dnsserver.ServerTLS:
		return s.Server
	default:
		return nil
	}
}

// start starts every plugin.
func (ch *chain) start() error { return startPlugins(ch.plugins) }

// startUpstream starts only the guard's upstream, and so opens no port for health or metrics.
func (ch *chain) startUpstream() error {
	guardAt := slices.Index(dnsserver.Directives, "guard")
	return startPlugins(slices.DeleteFunc(slices.Clone(ch.plugins), func(p *pluginSteps) bool {
		return slices.Index(dnsserver.Directives, p.name) <= guardAt
	}))
}

func startPlugins(plugins []*pluginSteps) error {
	for _, p := range plugins {
		p.started = true
		for _, step := range p.start {
			if err := safely(step); err != nil {
				return fmt.Errorf("plugin/%s: %w", p.name, err)
			}
		}
	}
	return nil
}

// pause has health, ready and prometheus give up their ports to the next chain.
func (ch *chain) pause() error {
	return ch.each(func(p *pluginSteps) []func() error { return p.pause })
}

// resume undoes pause after a reload that failed.
func (ch *chain) resume() error {
	return ch.each(func(p *pluginSteps) []func() error { return p.resume })
}

// end does what only an exit calls for, such as health's lameduck.
func (ch *chain) end() error {
	return ch.each(func(p *pluginSteps) []func() error { return p.end })
}

// stop frees what the plugins hold, whether they have started or not.
func (ch *chain) stop() error {
	return ch.each(func(p *pluginSteps) []func() error {
		if p.name == "file" && !p.started { // It would wait for a goroutine that its start makes.
			return nil
		}
		return p.stop
	})
}

func (ch *chain) each(steps func(*pluginSteps) []func() error) (err error) {
	for _, p := range ch.plugins {
		for _, step := range steps(p) {
			err = errors.Join(err, safely(step))
		}
	}
	return err
}

// safely keeps a plugin's panic during a reload from ending the server, as CoreDNS does.
func safely(step func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("a plugin panicked: %v", r)
		}
	}()
	return step()
}
