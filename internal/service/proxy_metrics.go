package service

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

type proxyMetrics struct {
	connections map[connectionSeries]prometheus.Counter
	bytes       *prometheus.CounterVec
	failures    *prometheus.CounterVec
	revoked     prometheus.Counter
	warnings    rate.Sometimes // a client can cause them, so they must not flood the log
}

type connectionSeries struct {
	outcome  verdict.Outcome
	protocol verdict.Protocol
}

func newProxyMetrics(m *metrics, s *Service) *proxyMetrics {
	vector := func(name, help string, labels ...string) *prometheus.CounterVec {
		return m.factory.NewCounterVec(prometheus.CounterOpts(Metric(name, help)), labels)
	}
	pm := &proxyMetrics{
		connections: map[connectionSeries]prometheus.Counter{},
		bytes:       vector("proxy_bytes_total", "Bytes that clients sent and received through the proxy.", "direction", "profile"),
		failures:    vector("proxy_dial_failures_total", "Allowed connections whose host or via proxy could not be reached.", "cause"),
		revoked:     m.counter("proxy_revoked_total", "Open connections that were closed since the policy came to deny them."),
		warnings:    rate.Sometimes{Interval: 10 * time.Second},
	}
	connections := vector("proxy_connections_total", "Connections and plain HTTP requests that the proxy judged.", "verdict", "protocol")
	for _, outcome := range []verdict.Outcome{verdict.Deny, verdict.Allow, verdict.Strip, verdict.WouldDeny} {
		for _, protocol := range []verdict.Protocol{verdict.TLS, verdict.HTTP, verdict.TCP} {
			pm.connections[connectionSeries{outcome, protocol}] = connections.WithLabelValues(outcome.String(), string(protocol))
		}
	}
	for _, cause := range []proxy.Failure{proxy.Refused, proxy.TimedOut, proxy.Unroutable, proxy.OutOfFiles, proxy.Unavailable} {
		pm.failures.WithLabelValues(string(cause))
	}
	m.gauge("proxy_open_connections", "Connections that the proxy has open.", func() int {
		if p := s.proxy.made.Load(); p != nil {
			return p.Open()
		}
		return 0
	})
	m.gauge("proxy_max_connections", "Connections that the proxy may have open. One client gets half at most.", proxy.Limit)
	return pm
}

func (m *proxyMetrics) count(d *verdict.Decision) {
	if counter := m.connections[connectionSeries{d.Outcome, d.Protocol}]; counter != nil {
		counter.Inc()
	}
}

func (m *proxyMetrics) countTraffic(t *verdict.Traffic) {
	m.bytes.WithLabelValues("sent", t.Profile).Add(float64(t.Sent))
	m.bytes.WithLabelValues("received", t.Profile).Add(float64(t.Received))
}
