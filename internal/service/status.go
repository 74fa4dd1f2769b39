package service

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/engine"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// isStatus reports whether a question is about the guard itself.
func isStatus(q *engine.Question) bool {
	return q.Kind() == engine.ForVerdict && (asks(q, verdict.StatusQuestion) || asks(q, verdict.UpstreamQuestion))
}

func asks(q *engine.Question, name string) bool { return q.Name == strings.TrimSuffix(name, ".") }

func (g *Guard) statusReply(r *dns.Msg, q *engine.Question) *dns.Msg {
	txt := &dns.TXT{Hdr: dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeTXT, Class: dns.ClassCHAOS}}
	if asks(q, verdict.UpstreamQuestion) {
		txt.Txt = verdict.UpstreamStrings(g.engine.TryUpstream(q.Client))
	} else {
		txt.Txt = g.status(q.Addr).Strings()
	}
	m := new(dns.Msg).SetReply(r)
	m.RecursionAvailable = true
	m.Answer = []dns.RR{txt}
	return m
}

// status is what the guard says of itself. A fence covers only a client in the guard's own network namespace.
func (g *Guard) status(client netip.Addr) verdict.Status {
	conf := g.Settings().Config
	status := verdict.Status{Sandboxed: conf.Sandbox}
	if len(conf.Proxy) > 0 {
		status.Proxy = conf.Proxy[0]
	}
	if f := g.service.activeFence(); f != nil && IsOwn(client) {
		status.Fenced, status.ExemptUID, status.ExemptGID = true, f.Exempt().UID, f.Exempt().GID
	}
	return status
}
