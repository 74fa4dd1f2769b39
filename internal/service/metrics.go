package service

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// metrics is one service's series. No label holds a name or an address that a client chose.
type metrics struct {
	registry *prometheus.Registry
	factory  promauto.Factory

	decisions    *prometheus.CounterVec
	listFailures prometheus.Counter
	cacheHits    prometheus.Counter
	cacheMisses  prometheus.Counter
	resolutions  prometheus.Histogram
	fence        *fenceMetrics
	proxy        *proxyMetrics
}

// Metrics returns the service's metrics, for its owner to register.
func (s *Service) Metrics() prometheus.Collector { return s.metrics.registry }

// Metric returns the options of a metric of the guard.
func Metric(name, help string) prometheus.Opts {
	return prometheus.Opts{Namespace: "coredns", Subsystem: "guard", Name: name, Help: help}
}

func newMetrics(s *Service) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.factory = promauto.With(m.registry)
	m.decisions = m.factory.NewCounterVec(prometheus.CounterOpts(Metric("decisions_total", "Decisions by verdict, reason and profile.")),
		[]string{"verdict", "reason", "profile"})
	m.listFailures = m.counter("list_reload_failures_total", "Edits of list files that were refused.")
	m.cacheHits = m.counter("cache_hits_total", "Queries that were judged on cached records.")
	m.cacheMisses = m.counter("cache_misses_total", "Queries that needed records from upstream.")
	m.resolutions = m.factory.NewHistogram(prometheus.HistogramOpts{
		Name: "coredns_guard_resolution_duration_seconds", Help: "Time that a resolution through the next plugin took.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 2, 16), // CoreDNS's
	})
	m.factory.NewCounterFunc(prometheus.CounterOpts(Metric("audit_dropped_total", "Decisions that the audit output had no room for.")),
		func() float64 { return float64(s.outputs.Dropped()) })
	m.gauge("hosts_held", "Entries in the cache: a host's addresses, or its records of one other type.", s.sum(func(g *Guard) int { return g.engine.Store.Len() }))
	m.gauge("resolutions_in_flight", "Resolutions with a query upstream.", s.sum(func(g *Guard) int { return g.engine.Store.InFlight() }))
	m.gauge("rules_loaded", "Rules in force, those of list files too.", s.sum(func(g *Guard) int { return g.Settings().Policy.Len() }))
	m.gauge("lists_stale", "List files whose last edit was refused.", func() int {
		if st := s.state.Load(); st != nil {
			return st.lists.Stale()
		}
		return 0
	})
	m.fence = newFenceMetrics(m, s)
	m.proxy = newProxyMetrics(m, s)
	return m
}

func (m *metrics) counter(name, help string) prometheus.Counter {
	return m.factory.NewCounter(prometheus.CounterOpts(Metric(name, help)))
}

func (m *metrics) gauge(name, help string, value func() int) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts(Metric(name, help)), func() float64 { return float64(value()) })
}

// sum returns a function that adds up a value over the guards in force.
func (s *Service) sum(value func(*Guard) int) func() int {
	return func() (sum int) {
		for _, g := range s.Guards() {
			sum += value(g)
		}
		return sum
	}
}

func (m *metrics) observeResolution(took time.Duration) { m.resolutions.Observe(took.Seconds()) }

// counters is one guard's series of decisions. Each exists from the start, since
// Prometheus sees no increase in the first sample of a new one.
type counters struct {
	decisions *prometheus.CounterVec
	allowed   map[string]prometheus.Counter // by profile
	others    map[series]prometheus.Counter
}

type series struct {
	outcome verdict.Outcome
	reason  verdict.Reason
	profile string
}

var profileReasons = [...][]verdict.Reason{
	verdict.Strip:     {verdict.PrivateIPRange, verdict.DeniedIPRange},
	verdict.WouldDeny: {verdict.DomainNotAllowed},
	verdict.Deny: {
		verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.DomainNotAllowed, verdict.DomainDenied, verdict.SearchSuffix,
		verdict.PortNotAllowed, verdict.IPLiteralBlocked, verdict.QtypeBlocked, verdict.NoSuchHost, verdict.EmptyAnswer,
		verdict.UpstreamTimeout, verdict.UpstreamError, verdict.Overloaded, verdict.NoServerName, verdict.AmbiguousHost,
	},
}

func (m *metrics) countersFor(p *policy.Policy) *counters {
	c := &counters{decisions: m.decisions, allowed: map[string]prometheus.Counter{}, others: map[series]prometheus.Counter{}}
	add := func(s series) { c.others[s] = c.lookUp(s) }
	add(series{verdict.Deny, verdict.ClientNotAllowed, ""})
	for _, profile := range p.Profiles {
		c.allowed[profile.Name] = c.lookUp(series{verdict.Allow, "", profile.Name})
		for outcome, reasons := range profileReasons {
			for _, reason := range reasons {
				add(series{verdict.Outcome(outcome), reason, profile.Name})
			}
		}
	}
	return c
}

func (c *counters) lookUp(s series) prometheus.Counter {
	return c.decisions.WithLabelValues(s.outcome.String(), string(s.reason), s.profile)
}

func (c *counters) count(d *verdict.Decision) {
	var counter prometheus.Counter
	s := series{d.Outcome, d.Reason, d.Profile}
	if d.Outcome == verdict.Allow {
		counter = c.allowed[d.Profile]
	} else {
		counter = c.others[s]
	}
	if counter == nil {
		counter = c.lookUp(s)
	}
	counter.Inc()
}
