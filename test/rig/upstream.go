package rig

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

// Upstream is a scripted recursive resolver on loopback, over UDP and TCP.
type Upstream struct {
	Addr string

	mu      sync.Mutex
	zone    Zone
	raw     func(query *dns.Msg, overTCP bool) []byte
	script  Script
	queries []*dns.Msg
}

// Script may change the reply that the records gave, or replace it. A nil reply is silence.
type Script func(query, reply *dns.Msg, overTCP bool) *dns.Msg

// NewUpstream serves records, one a line in zone-file form, such as
// "mixed.test. 60 A 10.0.0.5". It follows CNAMEs, takes "*.parent." for the
// names one label below, and says NXDOMAIN for the rest.
func NewUpstream(tb testing.TB, records string) *Upstream {
	tb.Helper()
	packets, streams := Listen(tb)
	u := &Upstream{Addr: packets.LocalAddr().String()}
	u.SetRecords(tb, records)
	for _, server := range []*dns.Server{{PacketConn: packets}, {Listener: streams}} {
		started := make(chan struct{})
		server.Handler, server.MaxTCPQueries, server.NotifyStartedFunc = u, -1, func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		tb.Cleanup(func() { _ = server.Shutdown() })
	}
	return u
}

// SetRecords replaces the records.
func (u *Upstream) SetRecords(tb testing.TB, records string) {
	tb.Helper()
	zone := NewZone(tb, records)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.zone = zone
}

// Zone is records by their owner. It is an Upstream without sockets.
type Zone map[string][]dns.RR

// NewZone parses records as NewUpstream does.
func NewZone(tb testing.TB, records string) Zone {
	tb.Helper()
	zone := Zone{}
	for _, rr := range Records(tb, records) {
		owner := strings.ToLower(rr.Header().Name)
		zone[owner] = append(zone[owner], rr)
	}
	return zone
}

// Records parses zone-file lines.
func Records(tb testing.TB, text string) []dns.RR {
	tb.Helper()
	var records []dns.RR
	parser := dns.NewZoneParser(strings.NewReader(text+"\n"), ".", "upstream")
	for rr, ok := parser.Next(); ok; rr, ok = parser.Next() {
		records = append(records, rr)
	}
	if err := parser.Err(); err != nil {
		tb.Fatal(err)
	}
	return records
}

// SetScript puts script between the records and the wire; nil takes it away.
func (u *Upstream) SetScript(script Script) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.script = script
}

// SetRaw has raw make the bytes of each reply, unless it returns nil.
func (u *Upstream) SetRaw(raw func(query *dns.Msg, overTCP bool) []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.raw = raw
}

// Queries returns the queries so far, without the health checks of the forward plugin.
func (u *Upstream) Queries() []*dns.Msg {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.queries)
}

// ServeDNS answers one query.
func (u *Upstream) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	u.mu.Lock()
	if query.Question[0].Name != "." {
		u.queries = append(u.queries, query)
	}
	zone, script, raw := u.zone, u.script, u.raw
	u.mu.Unlock()

	reply := zone.Reply(query)
	_, overTCP := w.RemoteAddr().(*net.TCPAddr)
	if raw != nil {
		if packed := raw(query, overTCP); packed != nil {
			_, _ = w.Write(packed)
			return
		}
	}
	if script != nil {
		if reply = script(query, reply, overTCP); reply == nil {
			return
		}
	}
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); overTCP {
		size = dns.MaxMsgSize
	} else if opt != nil {
		size = int(opt.UDPSize())
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply)
}

// Reply answers a query.
func (zone Zone) Reply(query *dns.Msg) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	name, qtype := strings.ToLower(query.Question[0].Name), query.Question[0].Qtype
	for hops := 0; name != "" && hops < 32; hops++ {
		owner := name
		records, ok := zone[owner]
		if _, parent, _ := strings.Cut(owner, "."); !ok {
			records, ok = zone["*."+parent]
		}
		if !ok {
			reply.Rcode = dns.RcodeNameError
		}
		name = ""
		for _, rr := range records {
			if alias, ok := rr.(*dns.CNAME); ok && qtype != dns.TypeCNAME {
				name = strings.ToLower(alias.Target)
			} else if rr.Header().Rrtype != qtype {
				continue
			}
			rr = dns.Copy(rr)
			rr.Header().Name = owner
			reply.Answer = append(reply.Answer, rr)
		}
	}
	return reply
}
