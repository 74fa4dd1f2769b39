package service

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/proxy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// proxyUse is the service's proxy, which is made when it is first needed.
type proxyUse struct {
	once      sync.Once
	made      atomic.Pointer[proxy.Proxy]
	listeners proxyListeners // those that the config names; guarded by the service's mutex
}

func (u *proxyUse) get() *proxy.Proxy {
	u.once.Do(func() { u.made.Store(proxy.New()) })
	return u.made.Load()
}

// ServeProxy has the proxy serve a listener of the caller's, until either is closed. It does not wait.
func (s *Service) ServeProxy(listener net.Listener, entrance proxy.Entrance) {
	s.proxy.get().Serve(listener, entrance, &connectionGuard{service: s})
}

// Drain stops accepting connections, and returns once the open ones have ended or ctx has. DNS is answered meanwhile.
func (s *Service) Drain(ctx context.Context) {
	if p := s.proxy.made.Load(); p != nil {
		p.Drain(ctx)
	}
}

// Flush returns once every client has hung up and all that it sent has been passed on, or ctx has ended.
func (s *Service) Flush(ctx context.Context) {
	if p := s.proxy.made.Load(); p != nil {
		p.Flush(ctx)
	}
}

func (s *Service) closeProxy() {
	if p := s.proxy.made.Load(); p != nil {
		p.Close()
	}
}

// Route judges a connection that the caller is going to dial itself, with proxy.Dial. It records nothing.
func (s *Service) Route(c *verdict.Connection) *verdict.Route {
	return (&connectionGuard{service: s}).Route(c)
}

// RecordConnection audits, counts and publishes the decision of a route.
func (s *Service) RecordConnection(d *verdict.Decision) { (&connectionGuard{service: s}).Record(d) }

// connectionGuard answers the proxy for the connections of one listener.
type connectionGuard struct {
	service *Service
	addr    proxyAddr // zero for a listener that no line names, which serves all guards
	// owner is the last guard whose line named the listener. It goes on judging the connections once the line is gone.
	owner atomic.Pointer[Guard]
}

// guardFor returns the guard that judges a name, and whether its zones hold the name. That is the
// one which a query for it would meet at the owner's DNS addresses. It is nil once the owner is gone.
func (c *connectionGuard) guardFor(name string) (g *Guard, inZone bool) {
	st := c.service.state.Load()
	if st == nil || len(st.guards) == 0 {
		return nil, false
	}
	owner, named := st.proxy[c.addr]
	switch {
	case named:
	case c.addr == proxyAddr{}:
		owner = st.blocks.main()
	default:
		owner = slices.Index(st.guards, c.owner.Load())
	}
	if owner < 0 {
		return nil, false
	}
	var i int
	if st.blocks.sandboxed() {
		i = st.blocks.indexFor(dns.Fqdn(name)) // A sandbox's queries reach every block, whatever its address.
	} else {
		i = st.blocks.neighbourFor(owner, name)
	}
	if i >= 0 {
		return st.guards[i], true
	}
	return st.guards[owner], false
}

// Route implements proxy.Guard.
func (c *connectionGuard) Route(conn *verdict.Connection) *verdict.Route {
	g, inZone := c.guardFor(conn.Target.Name())
	if g == nil || !inZone && conn.Evidence == verdict.Name && conn.Target.Host != "" {
		return &verdict.Route{Decision: verdict.Decision{
			Reason: verdict.DomainNotAllowed, Host: conn.Target.Name(), Port: conn.Target.Port,
			Client: conn.Client, Protocol: conn.Protocol, Address: conn.Dialled,
		}}
	}
	client := engine.Client{Addr: conn.Client}
	if conn.Way == verdict.WayFence {
		client.Addr = g.fencedClient(conn.Client)
	}
	route := g.engine.Route(client, conn)
	if route.Host != "" && conn.Target.Host == "" {
		// The address or port has led to a host, which may lie in another guard's zone.
		if other, _ := c.guardFor(route.Host); other != nil && other != g {
			return other.engine.Route(client, conn)
		}
	}
	return route
}

// Revoked implements proxy.Guard.
func (c *connectionGuard) Revoked(route *verdict.Route) (denial *verdict.Route) {
	if g, _ := c.guardFor(route.Host); g != nil {
		denial = g.engine.Revoked(route)
	} else {
		denial = &verdict.Route{Decision: route.Decision}
		denial.Outcome, denial.Reason, denial.Rule = verdict.Deny, verdict.ClientNotAllowed, verdict.Rule{}
	}
	if denial != nil {
		c.service.metrics.proxy.revoked.Inc()
	}
	return denial
}

// Record implements proxy.Guard.
func (c *connectionGuard) Record(d *verdict.Decision) bool {
	c.service.metrics.proxy.count(d)
	g, _ := c.guardFor(d.Host)
	return g != nil && g.Record(d, time.Now())
}

// Count implements proxy.Guard.
func (c *connectionGuard) Count(t *verdict.Traffic) {
	c.service.metrics.proxy.countTraffic(t)
	if g, _ := c.guardFor(t.Host); g != nil {
		g.withLog(func(log *audit.Log) bool { return log.Traffic(t, time.Now()) })
	}
}

// Failed implements proxy.Guard.
func (c *connectionGuard) Failed(route *verdict.Route, err *proxy.DialError) {
	m := c.service.metrics.proxy
	m.failures.WithLabelValues(string(err.Kind)).Inc()
	if route.Via != nil || err.Kind == proxy.OutOfFiles {
		// These are the operator's to mend, unlike a host that is down.
		m.warnings.Do(func() { c.service.log.Warningf("Could not connect to %s: %v", route.HostPort(), err) })
	}
}

// Warn implements proxy.Guard.
func (c *connectionGuard) Warn(err error) {
	c.service.metrics.proxy.warnings.Do(func() { c.service.log.Warningf("The proxy: %v", err) })
}
