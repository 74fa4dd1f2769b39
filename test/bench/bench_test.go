//go:build linux

package main

import (
	"os"
	"testing"

	"github.com/miekg/dns"
)

func TestOnlyRightAnswersCount(t *testing.T) {
	q, upper := question{host: 70_001, qtype: dns.TypeA}, uint64(0b1010)
	for name, c := range map[string]struct {
		zone  zone
		edit  func(*dns.Msg)
		right bool
	}{
		"upstream's answer":  {cachedZone, func(*dns.Msg) {}, true},
		"another address":    {cachedZone, func(m *dns.Msg) { m.Answer[0].(*dns.A).A[3]++ }, false},
		"changed case":       {cachedZone, func(m *dns.Msg) { m.Question[0].Name = cachedZone.host(q.host) + "." }, false},
		"no address":         {cachedZone, func(m *dns.Msg) { m.Answer = nil }, false},
		"a denial":           {deniedZone, func(m *dns.Msg) { m.Answer, m.Rcode = nil, dns.RcodeNameError }, true},
		"a failure":          {deniedZone, func(m *dns.Msg) { m.Answer, m.Rcode = nil, dns.RcodeServerFailure }, false},
		"a denied name":      {deniedZone, func(*dns.Msg) {}, false},
		"NXDOMAIN":           {missingZone, func(*dns.Msg) {}, true},
		"an empty answer":    {emptyZone, func(*dns.Msg) {}, true},
		"empty for NXDOMAIN": {missingZone, func(m *dns.Msg) { m.Rcode = dns.RcodeSuccess }, false},
		"a private address":  {privateZone, func(*dns.Msg) {}, false},
	} {
		template, err := newTemplate(traffic{zone: c.zone})
		if err != nil {
			t.Fatal(err)
		}
		var reply dns.Msg
		if err := reply.Unpack(new(responder).answer(template.appendQuery(nil, 1, q, upper))); err != nil {
			t.Fatal(err)
		}
		c.edit(&reply)
		packed, err := reply.Pack()
		if got := template.isRight(packed, q, upper); err != nil || got != c.right {
			t.Errorf("%s: counted as right: %v, want %v (%v)", name, got, c.right, err)
		}
	}
}

func TestAuditCountsMustAddUp(t *testing.T) {
	const three = `{"reason":"domain_denied","count":1}` + "\n" + `{"count":9}` + "\n" + `{"reason":"domain_denied","count":2}` + "\n"
	for _, c := range []struct {
		log   string
		load  tally
		whole bool
	}{
		{three, tally{right: 3}, true},
		{three, tally{right: 2, lost: 1}, true},
		{three, tally{right: 2}, false},
		{three, tally{right: 4}, false},
		{three + `{"verdict":"gap","count":1}` + "\n", tally{right: 3}, false},
	} {
		p := &process{server: dnsguard, dir: t.TempDir()}
		if err := os.WriteFile(p.path(logFile), []byte(c.log), 0o644); err != nil {
			t.Fatal(err)
		}
		if fault, err := p.checkLog(true, c.load); err != nil || (fault == "") != c.whole {
			t.Errorf("%+v: got %q, %v for\n%s", c.load, fault, err, c.log)
		}
	}
}
