package guard

import (
	"errors"
	"io"
	golog "log"
	"os"
	"slices"
	"sync"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	clog "github.com/coredns/coredns/plugin/pkg/log"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/dnsguard/dnsguard/internal/logpipe"
	"github.com/dnsguard/dnsguard/internal/service"
)

// ReloadFailures counts the reloads that left the old policy in force.
var ReloadFailures = promauto.NewCounter(prometheus.CounterOpts(service.Metric("reload_failures_total", "Reloads that left the old policy in force.")))

// Service returns the service of a process that serves Corefiles, with its metrics registered. CoreDNS
// makes every plugin anew on a reload, so what is to outlive one has to be global.
var Service = sync.OnceValue(func() *service.Service {
	// CoreDNS logs before it reloads or stops, and audit lines may have filled that output.
	var out io.Writer = os.Stdout
	if !clog.IsJSON() {
		out = golog.Writer()
	}
	clog.SetOutput(logpipe.New(out))

	s := service.New(log)
	prometheus.MustRegister(s.Metrics())
	return s
})

// instances is how the service follows stock CoreDNS, whose reloads may overlap and
// leave several instances serving. Whatever happened, the Corefile in force is that of
// the newest instance that has started and not ended. The others answer by it too.
var instances struct {
	sync.Mutex
	inForce *Corefile
}

type corefileKey struct{}

// followInstance hooks the first guard of a Corefile into the life of its instance.
func followInstance(c *caddy.Controller) {
	if len(guardsOf(c)) > 1 {
		return
	}
	// CoreDNS chains plugins after it has read every directive. A start that is registered
	// then comes last, so the upstream is running and little can fail after it.
	block := dnsserver.GetConfig(c)
	chain, register := block.Plugin[len(block.Plugin)-1], sync.OnceFunc(func() { c.OnStartup(func() error { return start(c) }) })
	block.Plugin[len(block.Plugin)-1] = func(next plugin.Handler) plugin.Handler {
		register()
		return chain(next)
	}
	c.OnRestartFailed(func() error {
		ReloadFailures.Inc()
		return follow()
	})
	c.OnShutdown(follow)
	c.OnFinalShutdown(func() error {
		instances.Lock()
		defer instances.Unlock()
		instances.inForce = nil
		Service().Close()
		return nil
	})
}

func start(c *caddy.Controller) error {
	all := slices.Clone(caddy.Instances())
	self := slices.IndexFunc(all, func(i *caddy.Instance) bool {
		return slices.Contains(stored[[]*Guard](i, guardsKey{}), guardsOf(c)[0])
	})
	if self < 0 {
		return Error(errors.New("another reload is under way"))
	}
	f, err := load(c, all[self].Caddyfile(), false)
	if err != nil {
		return err
	}
	instances.Lock()
	defer instances.Unlock()
	if err := apply(f); err != nil {
		return err
	}
	c.Set(corefileKey{}, f)
	return nil
}

// follow puts the right Corefile in force after an instance has ended or failed to start.
func follow() error {
	instances.Lock()
	defer instances.Unlock()
	newest := new(Corefile)
	for _, i := range caddy.Instances() {
		if f := stored[*Corefile](i, corefileKey{}); f != nil {
			newest = f
		}
	}
	if instances.inForce == nil || instances.inForce == newest {
		return nil
	}
	return apply(newest)
}

func apply(f *Corefile) error {
	if err := Service().Apply(f.Blocks...); err != nil {
		return Error(err)
	}
	f.Bind(Service().Guards())
	instances.inForce = f
	return nil
}

func stored[T any](i *caddy.Instance, key any) T {
	i.StorageMu.RLock()
	defer i.StorageMu.RUnlock()
	value, _ := i.Storage[key].(T)
	return value
}
