package guard

import (
	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

func metric(name, help string) prometheus.Opts {
	return prometheus.Opts{Namespace: plugin.Namespace, Subsystem: pluginName, Name: name, Help: help}
}

// No label holds a name or an address that a client chose.
var (
	decisions = promauto.NewCounterVec(prometheus.CounterOpts(metric("decisions_total", "Decisions by verdict, reason and profile.")),
		[]string{"verdict", "reason", "profile"})
	listFailures   = promauto.NewCounter(prometheus.CounterOpts(metric("list_reload_failures_total", "Edits of list files that were refused.")))
	reloadFailures = promauto.NewCounter(prometheus.CounterOpts(metric("reload_failures_total", "Reloads that left the old policy in force.")))
	resolutions    = promauto.NewHistogram(prometheus.HistogramOpts{
		Namespace: plugin.Namespace, Subsystem: pluginName, Name: "resolution_duration_seconds",
		Help: "Time that a resolution through the next plugin took.", Buckets: plugin.TimeBuckets,
	})
)

func init() {
	promauto.NewCounterFunc(prometheus.CounterOpts(metric("audit_dropped_total", "Decisions that the audit output had no room for.")),
		func() float64 { return float64(audit.Dropped()) })
	gauge("hosts_held", "Hosts whose records are held.", perGuard(func(g *Guard) int { return g.engine.Store.Len() }))
	gauge("resolutions_in_flight", "Resolutions with a query upstream.", perGuard(func(g *Guard) int { return g.engine.Store.InFlight() }))
	gauge("rules_loaded", "Rules in force, those of list files too.", perGuard(func(g *Guard) int { return g.engine.Policy().Len() }))
	gauge("lists_stale", "List files whose last edit was refused.", func(d *deployment) int { return d.lists.Stale() })
}

// gauge registers a gauge that sums over the running deployments.
func gauge(name, help string, value func(*deployment) int) {
	promauto.NewGaugeFunc(prometheus.GaugeOpts(metric(name, help)), func() (sum float64) {
		for _, d := range process.deployments() {
			sum += float64(value(d))
		}
		return sum
	})
}

func perGuard(value func(*Guard) int) func(*deployment) int {
	return func(d *deployment) (sum int) {
		for _, g := range d.guards {
			sum += value(g)
		}
		return sum
	}
}

// counters is one profile's share of decisions. Each series exists from the
// start, since Prometheus sees no increase in the first sample of a new one.
type counters struct {
	allowed prometheus.Counter
	others  [verdict.WouldDeny + 1]map[verdict.Reason]prometheus.Counter
}

var profileReasons = [...][]verdict.Reason{
	verdict.Strip:     {verdict.PrivateIPRange, verdict.DeniedIPRange},
	verdict.WouldDeny: {verdict.DomainNotAllowed},
	verdict.Deny: {
		verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.DomainNotAllowed, verdict.DomainDenied, verdict.SearchSuffix,
		verdict.PortNotAllowed, verdict.IPLiteralBlocked, verdict.QtypeBlocked, verdict.NoSuchHost, verdict.EmptyAnswer,
		verdict.UpstreamTimeout, verdict.UpstreamError, verdict.Overloaded,
	},
}

// newCounters returns the counters by ProfileID; the first are for clients with no profile.
func newCounters(p *policy.Policy) []counters {
	all := make([]counters, 1+len(p.Profiles))
	all[0].add(verdict.Deny, "", verdict.ClientNotAllowed)
	for i, profile := range p.Profiles {
		all[i+1].allowed = decisions.WithLabelValues(verdict.Allow.String(), "", profile.Name)
		for outcome, reasons := range profileReasons {
			all[i+1].add(verdict.Outcome(outcome), profile.Name, reasons...)
		}
	}
	return all
}

func (c *counters) add(outcome verdict.Outcome, profile string, reasons ...verdict.Reason) {
	c.others[outcome] = map[verdict.Reason]prometheus.Counter{}
	for _, reason := range reasons {
		c.others[outcome][reason] = decisions.WithLabelValues(outcome.String(), string(reason), profile)
	}
}

func (c *counters) count(d *verdict.Decision) {
	counter := c.allowed
	if d.Outcome != verdict.Allow {
		if counter = c.others[d.Outcome][d.Reason]; counter == nil {
			counter = decisions.WithLabelValues(d.Outcome.String(), string(d.Reason), d.Profile)
		}
	}
	counter.Inc()
}
