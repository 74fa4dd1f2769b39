package main

import (
	"sync"
	"time"

	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/dnsguard/dnsguard/internal/fastpath"
	"github.com/dnsguard/dnsguard/internal/reply"
)

// requestStats keeps the coredns_dns_* metrics for queries that skip the
// prometheus plugin. It looks each series up once, when it first counts in it.
type requestStats struct {
	requests                         [2]map[uint16]func() prometheus.Counter // by family and type; type 0 is "other"
	responses                        [16]func() prometheus.Counter           // by rcode
	do                               func() prometheus.Counter
	duration, requestSize, replySize func() prometheus.Observer
}

// namedTypes are the types that the prometheus plugin does not count as "other".
var namedTypes = []uint16{
	dns.TypeA, dns.TypeAAAA, dns.TypeCNAME, dns.TypeDNSKEY, dns.TypeDS, dns.TypeMX, dns.TypeNSEC3, dns.TypeNSEC, dns.TypeNS, dns.TypePTR,
	dns.TypeRRSIG, dns.TypeSOA, dns.TypeSRV, dns.TypeTXT, dns.TypeHTTPS, dns.TypeSVCB, dns.TypeIXFR, dns.TypeAXFR, dns.TypeANY,
}

func newRequestStats(server, proto, replier string) *requestStats {
	// The fast path serves only the root zone, with no view.
	counter := func(vec *prometheus.CounterVec, labels ...string) func() prometheus.Counter {
		return sync.OnceValue(func() prometheus.Counter { return vec.WithLabelValues(append([]string{server, ".", ""}, labels...)...) })
	}
	observer := func(vec *prometheus.HistogramVec, labels ...string) func() prometheus.Observer {
		return sync.OnceValue(func() prometheus.Observer {
			return vec.WithLabelValues(append([]string{server, ".", ""}, labels...)...)
		})
	}
	s := &requestStats{
		do: counter(vars.RequestDo), duration: observer(vars.RequestDuration),
		requestSize: observer(vars.RequestSize, proto), replySize: observer(vars.ResponseSize, proto),
	}
	for i, family := range []string{"1", "2"} {
		s.requests[i] = map[uint16]func() prometheus.Counter{0: counter(vars.RequestCount, proto, family, "other")}
		for _, qtype := range namedTypes {
			s.requests[i][qtype] = counter(vars.RequestCount, proto, family, dns.Type(qtype).String())
		}
	}
	for rcode := range s.responses {
		s.responses[rcode] = counter(vars.ResponseRcode, dns.RcodeToString[rcode], replier)
	}
	return s
}

func (s *requestStats) count(p *fastpath.Packet) {
	var took time.Duration // What does not wait takes less than the first bucket.
	if p.MayWait {
		took = time.Since(p.Time)
	}
	byType := s.requests[0]
	if p.Client.Is6() {
		byType = s.requests[1]
	}
	requests := byType[p.Type]
	if requests == nil {
		requests = byType[0]
	}
	requests().Inc()
	if p.DO {
		s.do().Inc()
	}
	s.responses[reply.Rcode(p.Reply)]().Inc()
	s.duration().Observe(took.Seconds())
	s.requestSize().Observe(float64(len(p.Query)))
	s.replySize().Observe(float64(len(p.Reply)))
}
