package client_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func TestCheckURL(t *testing.T) {
	guard := newClient(t, client.Options{Server: rig.StartGuard(t, rig.NewUpstream(t, records), allowlist).Addr})
	for url, want := range urlRows {
		v, err := guard.CheckURL(t.Context(), url)
		if v.Reason != want || v.Allowed() != (want == "") || err != nil && err.Error() != string(want) {
			t.Errorf("%s: got %+v, %v; want %q", url, v, err, want)
		}
	}
}

func TestHostsThatFillAQuestion(t *testing.T) {
	label := strings.Repeat("a", 63)
	hosts := []string{"test." + label, "test." + label[:59], strings.Repeat(label+".", 3) + label[:61], strings.Repeat(label+".", 3) + label[:57]}
	var zone strings.Builder
	for _, host := range hosts {
		fmt.Fprintf(&zone, "%s. 60 A %s\n", host, publicV4)
	}
	guard := newClient(t, client.Options{Server: rig.StartGuard(t, rig.NewUpstream(t, zone.String()), "guard").Addr})
	for _, host := range hosts {
		for target, want := range map[string]client.Reason{
			host + ":443":           "",
			host + ":8443":          client.PortNotAllowed,
			"b" + host[1:] + ":443": client.NoSuchHost,
		} {
			if _, err := guard.CheckHost(t.Context(), target); reasonOf(err) != want {
				t.Errorf("%s: got %v, want %q", target, err, want)
			}
		}
	}
}

func TestAVerdictTooLongForUDP(t *testing.T) {
	var zone strings.Builder
	for i := range 100 {
		fmt.Fprintf(&zone, "many.test. 60 AAAA 2606:2800:220:1::%x\n", i+1)
	}
	guard := newClient(t, client.Options{Server: rig.StartGuard(t, rig.NewUpstream(t, zone.String()), "guard").Addr})
	if v, err := guard.CheckHost(t.Context(), "many.test:443"); len(v.Addrs) != 100 {
		t.Errorf("got %d addresses, %v", len(v.Addrs), err)
	}
}

// With the default timeouts on both sides, the client must outwait the server.
func TestASlowGuardIsHeardOut(t *testing.T) {
	upstream := rig.NewUpstream(t, "")
	upstream.SetScript(func(_, _ *dns.Msg, _ bool) *dns.Msg { return nil })
	got := guardcheck(t, "", "-server", rig.StartGuard(t, upstream, "guard").Addr, "slow.test")
	if got.Stdout != "deny slow.test upstream_timeout\n" || got.Code != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestAuditReportReadsRejections(t *testing.T) {
	var lines bytes.Buffer
	server := rig.StartGuard(t, rig.NewUpstream(t, records), allowlist)
	guard := newClient(t, client.Options{Server: server.Addr, Logger: slog.New(slog.NewJSONHandler(&lines, nil))})
	for _, url := range []string{"https://example.com/", "https://secret@evil.example/secret", "http://evil.example:secret/"} {
		_, _ = guard.CheckURL(t.Context(), url)
	}
	if strings.Count(lines.String(), "\n") != 2 || strings.Contains(lines.String(), "secret") {
		t.Errorf("recorded:\n%s", &lines)
	}
	report := rig.Run(t, lines.String(), rig.Binary(t, "dnsguard"), "audit", "report")
	wantAll(t, report.Stdout, "evil.example", "domain_not_allowed", "unparseable_url")
}

func wantAll(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}
