package ship

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/dnsguard/dnsguard/internal/kube/watch"
	"github.com/dnsguard/dnsguard/test/rig"
)

type (
	rule     struct{ Expr string }
	ruleFile struct{ Groups []struct{ Rules []rule } }
)

func alerts(t *testing.T) []rule {
	t.Helper()
	return decode[ruleFile](t, read(t, chart+"/monitoring/alerts.yaml")).Groups[0].Rules
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	rig.Need(t, "promtool")
	rig.Must(t, "promtool", "check", "rules", chart+"/monitoring/alerts.yaml")
	rig.Must(t, "promtool", "test", "rules", "testdata/alerts.yaml")
}

func TestDashboardQueriesParse(t *testing.T) {
	rig.Need(t, "promtool")
	dashboard := decode[struct{ Panels []struct{ Targets []rule } }](t, read(t, chart+"/monitoring/dashboard.json"))
	variables := strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h", "$job", "dnsguard")
	rules, count := "groups:\n- name: dashboard\n  rules:\n", 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			count++
			rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", count, variables.Replace(target.Expr))
		}
	}
	if count == 0 {
		t.Fatal("the dashboard has no queries")
	}
	rig.Must(t, "promtool", "check", "rules", rig.WriteFile(t, t.TempDir(), "rules.yaml", rules))
}

func TestEveryMetricNamedIsExported(t *testing.T) {
	addr, proxy := rig.FreeAddr(t), rig.FreeAddr(t)
	guard := rig.StartGuard(t, rig.NewUpstream(t, records), "guard {\nproxy "+proxy+"\nallow_literal 127.0.0.1 *\n}\nprometheus "+addr)
	viaProxy := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Host: proxy}), DisableKeepAlives: true}}
	response, err := viaProxy.Get("http://" + addr + "/metrics")
	check(t, err)
	check(t, response.Body.Close())
	guard.Ask(t, "rebind.example", dns.TypeA)
	var exported string
	rig.Eventually(t, "the bytes, and the decision that the rebinding alert looks for", func() bool {
		exported, _ = get("http://" + addr + "/metrics")
		return strings.Contains(exported, `coredns_guard_proxy_bytes_total{direction="sent"`) &&
			regexp.MustCompile(`(?m)^coredns_guard_decisions_total\{profile=".*",reason="private_ip_range",verdict="deny"\} 1$`).MatchString(exported)
	})

	// Only a guard in a cluster has these.
	described := make(chan *prometheus.Desc, 16)
	watch.Clusters(nil).Describe(described)
	close(described)
	for desc := range described {
		exported += regexp.MustCompile(`coredns_\w+`).FindString(desc.String()) + " 0\n"
	}

	text := read(t, chart+"/monitoring/alerts.yaml") + read(t, chart+"/monitoring/dashboard.json")
	for _, name := range regexp.MustCompile(`\b(coredns|process|go)_\w+`).FindAllString(text, -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(exported) {
			t.Errorf("the server does not export %s", name)
		}
	}
}
