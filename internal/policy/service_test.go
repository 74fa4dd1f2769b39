package policy

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func TestAllowService(t *testing.T) {
	const service = "db.tools.svc.cluster.local"
	p := profileOf("allow_service "+service+":5432", "deny_cidr 34.118.224.0/20", "deny_cidr 10.96.0.0/16", "allow other.example")
	for host, want := range map[verdict.Host]bool{
		service: true, "db-0." + service: true, "_sql._tcp." + service: true, "xdb.tools.svc.cluster.local": false, "tools.svc.cluster.local": false,
	} {
		if allows(p, host, 5432) != want || allows(p, host, 443) {
			t.Errorf("%s: want allowed %v, on its port only", host, want)
		}
	}
	for _, c := range []struct {
		host         verdict.Host
		throughCNAME bool
		addr         string
		want         verdict.Reason
	}{
		{service, false, "34.118.224.7", ""},
		{"db-0." + service, false, "10.96.0.7", ""},
		{service, true, "192.168.0.7", ""},
		{service, true, "34.118.224.7", verdict.DeniedIPRange},
		{"other.example", false, "34.118.224.7", verdict.DeniedIPRange},
		{service, false, "169.254.169.254", verdict.PrivateIPRange},
		{service, false, "fd00:ec2::254", verdict.PrivateIPRange},
		{service, false, "127.0.0.1", verdict.PrivateIPRange},
	} {
		var s Screening
		p.ScreenAnswer(c.host, c.throughCNAME, netip.MustParseAddr(c.addr), &s)
		if s.Reason != c.want || c.want == "" && (s.Range == nil || s.Rule.String() != "allow_service "+service+":5432") {
			t.Errorf("%+v: got %+v", c, s)
		}
	}
	for _, bad := range []string{"db.tools", "*.tools.svc.cluster.local", "tools.svc.cluster.local", "example.com"} {
		if _, err := ParseService(bad); err == nil {
			t.Errorf("%s is taken for a Service", bad)
		}
	}
}

func TestAStubResolversSearchEndsAtAService(t *testing.T) {
	p := Compile(new(Spec), nil)
	if next := p.BareNames("search.tools.team.svc.cluster.local", nil); !slices.Contains(next, "search.tools.svc.cluster.local") {
		t.Errorf("asking for the Service would not excuse the first try: %v", next)
	}
	if s, ok := p.ServiceOf("db-0.db.tools.svc.cluster.local"); !ok || s != (Service{"tools", "db", "db.tools.svc.cluster.local"}) {
		t.Errorf("got %+v", s)
	}
	if s, ok := p.ServiceOf("tools.svc.cluster.local"); ok {
		t.Errorf("got %+v", s)
	}
}

func TestOwner(t *testing.T) {
	for host, want := range map[verdict.Host]verdict.Host{
		"www.example.co.uk": "example.co.uk", "b.a.github.io": "a.github.io", "a.b.example": "b.example", "github.io": "", "com": "", "10.0.0.1": "",
	} {
		if got := Owner(host); got != want {
			t.Errorf("%s: got %q, want %q", host, got, want)
		}
	}
}

func TestTheShortNameOfAnAllowedServiceStaysInside(t *testing.T) {
	p := profileOf("allow_service app.tools.svc.cluster.local:80", "allow www.app.tools", "unlisted allow")
	for host, want := range map[verdict.Host]verdict.Reason{
		"app": verdict.SearchSuffix, "app.tools": verdict.SearchSuffix, "app.tools.svc": verdict.SearchSuffix, "_http._tcp.app.tools": verdict.SearchSuffix,
		"www.app.tools": "", "example.app": "", "other.tools": "", Root: "",
	} {
		var r Ruling
		p.JudgeName(host, 0, &r)
		if r.Reason != want {
			t.Errorf("%s: got %q, want %q", host, r.Reason, want)
		}
	}
}
