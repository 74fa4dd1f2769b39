package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/coredns/caddy"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/dnsguard/dnsguard/internal/kube/watch"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

const (
	// reloadDrain lets a resolution that began before a reload take the default timeout.
	reloadDrain = 4 * time.Second
	// exitDrain leaves room to close the audit output within 5 s of a SIGTERM.
	exitDrain = time.Second
)

// server is the serving process. One goroutine starts it, reloads it and shuts it down, so none of these can overlap.
type server struct {
	read    func() (caddy.Input, error)
	service *service.Service
	chain   *chain
	sockets *sockets
	watcher corefileWatcher
	drain   time.Duration // how long proxied connections may take to finish at an exit
	pods    podWatches
}

func newServer(read func() (caddy.Input, error)) *server {
	s := &server{read: read, service: guard.Service(), chain: new(chain), sockets: new(sockets)}
	prometheus.MustRegister(watch.Clusters(s.pods.clusters))
	return s
}

// run reloads on a signal and after an edit of the Corefile, until it is told to exit.
func (s *server) run(reload, exit <-chan os.Signal) error {
	for {
		var err error
		select {
		case <-exit:
			s.drainConnections(exit)
			return s.shutDown()
		case <-reload:
			if len(exit) > 0 {
				continue
			}
			if err = s.reload(); err != nil {
				clog.Errorf("SIGUSR1: keeping the old policy: %v", err)
			}
		case <-s.watcher.ticks():
			if len(exit) > 0 || !s.watcher.changed(s.read) {
				continue
			}
			if err = s.reload(); err != nil {
				reloadPluginFailures.Inc()
				reloadLog.Errorf("Corefile changed but reload failed: %v", err)
			}
		}
	}
}

func (s *server) reload() error {
	clog.Info("Reloading")
	if err := s.load(); err != nil {
		guard.ReloadFailures.Inc()
		return err
	}
	clog.Info("Reloading complete")
	return nil
}

// load puts the Corefile in force, or leaves everything as it was.
func (s *server) load() error {
	text, err := s.read()
	if err != nil {
		return err
	}
	hash, _ := hashCorefile(text) // loadChain reports what is wrong.
	next, err := loadChain(text)
	if err != nil {
		return err
	}
	defer func() { s.pods.keepFor(s.chain.guards) }()
	nextSockets, err := s.switchTo(next)
	if err != nil {
		return errors.Join(err, next.stop())
	}
	old, oldSockets := s.chain, s.sockets
	s.chain, s.sockets = next, nextSockets
	s.watcher.follow(next, hash)
	caddy.EmitEvent(caddy.InstanceStartupEvent, next.instance) // The tls plugin waits for it to renew certificates.
	if len(next.guards.Blocks) == 0 {
		clog.Warning(`The Corefile has no guard, so nothing is judged: add the line "guard" to its server block`)
	}

	oldSockets.stopReading(nextSockets)
	oldSockets.drain(reloadDrain)
	oldSockets.close(nextSockets, reloadDrain/4)
	if err := old.stop(); err != nil {
		clog.Errorf("Stopping the old plugins: %v", err)
	}
	return nil
}

// switchTo does all that can fail, and then gives the queries to next.
func (s *server) switchTo(next *chain) (*sockets, error) {
	if err := s.pods.attach(next.guards); err != nil {
		return nil, guard.Error(err)
	}
	plan, err := s.service.Prepare(next.guards.Blocks...)
	if err != nil {
		return nil, guard.Error(err)
	}
	nextSockets, err := openSockets(next, s.sockets)
	if err != nil {
		return nil, err
	}
	if err := s.chain.pause(); err != nil {
		clog.Errorf("Pausing the old plugins: %v", err)
	}
	if err = next.start(); err == nil {
		err = guard.Error(s.service.Commit(plan))
	}
	if err != nil {
		nextSockets.close(s.sockets, 0)
		return nil, errors.Join(err, next.pause(), s.chain.resume())
	}
	next.guards.Bind(s.service.Guards())
	nextSockets.serve(next)
	return nextSockets, nil
}

// drainConnections lets proxied connections finish, while DNS, list edits and the watches of pods all
// go on. A second signal ends the wait.
func (s *server) drainConnections(exit <-chan os.Signal) {
	if s.drain <= 0 {
		return
	}
	clog.Infof("Letting proxied connections finish, for %s at most", s.drain)
	ctx, cancel := context.WithTimeout(context.Background(), s.drain)
	defer cancel()
	go func() {
		s.service.Drain(ctx)
		cancel()
	}()
	select {
	case <-ctx.Done():
	case <-exit:
	}
}

// shutDown runs the final steps first, so that everything still works during health's lameduck.
func (s *server) shutDown() error {
	clog.Info("Shutting down")
	err := s.chain.end()
	s.sockets.shutDown(s.service)
	s.service.Close()
	return errors.Join(err, s.chain.stop())
}
