package main

import (
	"bytes"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// The reload directive has the syntax, log lines and metrics of CoreDNS's. That
// one restarts the instance from a goroutine of its own; this one only tells the server's.
var (
	reloadLog            = clog.NewWithPlugin("reload")
	reloadPluginFailures = promauto.NewCounter(prometheus.CounterOpts{Name: "coredns_reload_failed_total", Help: "Reloads after an edit of the Corefile that failed."})
	reloadVersion        = promauto.NewGaugeVec(prometheus.GaugeOpts{Name: "coredns_reload_version_info", Help: "1, with the hash of the Corefile in force."}, []string{"hash", "value"})
)

type reloadIntervalKey struct{}

// setupReload reads "reload [INTERVAL [JITTER]]".
func setupReload(c *caddy.Controller) error {
	c.Next()
	args, durations := c.RemainingArgs(), []time.Duration{30 * time.Second, 15 * time.Second}
	if len(args) > len(durations) {
		return plugin.Error("reload", c.ArgErr())
	}
	for i, arg := range args {
		var err error
		if durations[i], err = time.ParseDuration(arg); err != nil {
			return plugin.Error("reload", c.Err(err.Error()))
		}
	}
	interval, jitter := durations[0], durations[1]
	if interval < 2*time.Second || jitter != 0 && jitter < time.Second {
		return plugin.Error("reload", c.Err("the interval must be 2s or more, and the jitter 0s, or 1s or more"))
	}
	jitter = min(jitter, interval/2)
	c.Set(reloadIntervalKey{}, interval-jitter/2+rand.N(jitter+1))
	return nil
}

// corefileWatcher notices edits of the Corefile, if that has the reload directive.
type corefileWatcher struct {
	interval time.Duration // 0 without the directive
	seen     string        // the hash of what was last tried
}

// follow watches for edits since hash, which was taken before ch was loaded.
func (w *corefileWatcher) follow(ch *chain, hash string) {
	w.interval, _ = ch.controller.Get(reloadIntervalKey{}).(time.Duration)
	if w.seen, _ = hashCorefile(ch.text); w.seen != hash {
		w.seen = "" // An import changed during the load, so ch may have either version.
	}
	reloadVersion.Reset()
	if w.interval > 0 {
		reloadVersion.WithLabelValues("sha512", hash).Set(1)
		reloadLog.Infof("Running configuration SHA512 = %s", hash)
	}
}

func (w *corefileWatcher) ticks() <-chan time.Time {
	if w.interval == 0 {
		return nil
	}
	return time.After(w.interval)
}

// changed reports each edit once, so that a bad one is not tried again and again.
func (w *corefileWatcher) changed(read func() (caddy.Input, error)) bool {
	text, err := read()
	var hash string
	if err == nil {
		hash, err = hashCorefile(text)
	}
	if err != nil {
		hash = err.Error()
	}
	last := w.seen
	w.seen = hash
	return hash != last
}

// hashCorefile covers the files that a Corefile imports, and leaves out its comments.
func hashCorefile(text caddy.Input) (string, error) {
	blocks, err := caddyfile.Parse(text.Path(), bytes.NewReader(text.Body()), nil)
	if err != nil {
		return "", err
	}
	hash := sha512.New()
	if err := json.NewEncoder(hash).Encode(blocks); err != nil {
		return "", fmt.Errorf("hashing %s: %w", text.Path(), err)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
