package guard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics/vars"
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
)

const (
	// upstreamSize is the UDP size that avoids fragments on nearly every path (DNS Flag Day 2020).
	upstreamSize = 1232
	// maxDepth bounds how often later plugins may re-enter the chain for one query.
	maxDepth = 8
	// complainEvery keeps a dead upstream from filling the log. Every failure is in the audit lines.
	complainEvery = 10 * time.Second
)

// depthKey marks the context of the guard's own queries, and counts their re-entries.
type depthKey struct{}

// exchange is a cache.Exchange that asks the plugins after the guard.
func (g *Guard) exchange(ctx context.Context, q cache.Query) (*dns.Msg, error) {
	if g.dns64 {
		// That plugin acts only for IPv6 clients, but what is cached serves all clients.
		q.Client = netip.IPv6Loopback()
	}
	reply, err := (&call{Context: ctx, guard: g, client: q.Client, overTCP: q.OverTCP}).ask(q.Name, q.Type)
	if err != nil {
		if now, last := time.Now().UnixNano(), g.complained.Load(); now-last > int64(complainEvery) && g.complained.CompareAndSwap(last, now) {
			log.Warningf("Upstream failed for %s %s: %q", q.Name, dns.Type(q.Type), err.Error())
		}
	}
	return reply, err
}

// call is one query to the next plugin: its context, its message and its
// writer. It shares nothing with the client's query or with another call.
type call struct {
	context.Context
	guard   *Guard
	client  netip.Addr // for acl and view, should a later plugin re-enter the chain
	overTCP bool

	query    dns.Msg
	question [1]dns.Question
	extra    [1]dns.RR
	opt      dns.OPT
	remote   net.Addr
	reply    *dns.Msg
}

var errNoReply = errors.New("no plugin after the guard answered: add forward to the block")

func (c *call) ask(name string, qtype uint16) (reply *dns.Msg, err error) {
	// This goroutine is not the server's, so the server's recover does not cover it.
	defer func() {
		if r := recover(); r != nil {
			vars.Panic.Inc()
			reply, err = nil, fmt.Errorf("a plugin after the guard panicked: %v", r)
		}
	}()
	if c.guard.next == nil {
		return nil, errNoReply
	}
	c.question[0] = dns.Question{Name: name, Qtype: qtype, Qclass: dns.ClassINET}
	c.opt.Hdr, c.extra[0] = dns.RR_Header{Name: ".", Rrtype: dns.TypeOPT, Class: upstreamSize}, &c.opt
	c.query = dns.Msg{MsgHdr: dns.MsgHdr{Id: uint16(rand.Uint32()), RecursionDesired: true}, Question: c.question[:], Extra: c.extra[:]}
	rcode, err := c.guard.next.ServeDNS(c, c, &c.query)
	if c.reply != nil && plugin.ClientWrite(rcode) {
		return c.reply, nil
	} else if err == nil {
		err = errNoReply
	}
	return nil, err
}

// Value gives later plugins the server, through which they look up CNAME targets.
func (c *call) Value(key any) any {
	switch key.(type) {
	case dnsserver.Key:
		if server := c.guard.server.Load(); server != nil {
			return server
		}
	case dnsserver.LoopKey, depthKey:
		return 0
	}
	return nil
}

// RemoteAddr's type is how forward picks its transport.
func (c *call) RemoteAddr() net.Addr {
	if c.remote == nil && c.overTCP {
		c.remote = net.TCPAddrFromAddrPort(netip.AddrPortFrom(c.client, 0))
	} else if c.remote == nil {
		c.remote = net.UDPAddrFromAddrPort(netip.AddrPortFrom(c.client, 0))
	}
	return c.remote
}

func (c *call) LocalAddr() net.Addr { return &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)} }

func (c *call) WriteMsg(m *dns.Msg) error {
	c.reply = m
	return nil
}

func (c *call) Write(b []byte) (int, error) {
	m := new(dns.Msg)
	if err := m.Unpack(b); err != nil {
		return 0, err
	}
	return len(b), c.WriteMsg(m)
}

func (c *call) Close() error        { return nil }
func (c *call) TsigStatus() error   { return nil }
func (c *call) TsigTimersOnly(bool) {}
func (c *call) Hijack()             {}

// reenter lets through a query that a later plugin made for a CNAME target. The outer call screens the result.
func (g *Guard) reenter(ctx context.Context, depth int, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if depth >= maxDepth {
		return dns.RcodeServerFailure, plugin.Error(pluginName, errors.New("plugins look up CNAME targets in a loop"))
	}
	return plugin.NextOrFailure(pluginName, g.next, context.WithValue(ctx, depthKey{}, depth+1), w, r)
}
