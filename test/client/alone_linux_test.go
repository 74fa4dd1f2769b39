package client_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

func TestGuardfetchStandsAlone(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := newWorld(t, "guard")
	w.serveAsSystemResolver(t)
	t.Setenv(client.ServerEnv, w.guard.Addr) // It would allow any public host, and must not be asked.
	dir := t.TempDir()
	const ok = "Status: 200 OK"
	for _, row := range []struct {
		flags []string
		want  map[string]string
	}{
		{[]string{"-allow", "any"}, map[string]string{
			"other.test": ok, "rebind.test": "private_ip_range", "other.test:8443": "port_not_allowed", publicV4: "ip_literal_blocked", "none.test": "no_such_host",
		}},
		{[]string{"-allow", "ANY", "-allow", "any", "-rule", "deny other.test"}, map[string]string{"example.com": ok, "other.test": "domain_denied"}},
		{[]string{"-allow", "@github"}, map[string]string{"github.com:443": "no_such_host", "example.com": "domain_not_allowed"}},
		{[]string{"-allow-file", rig.WriteFile(t, dir, "hosts", "\ufeff# ours\r\nExample.COM\r\n")}, map[string]string{"example.com": ok, "other.test": "domain_not_allowed"}},
		{[]string{"-allow-file", rig.WriteFile(t, dir, "empty", "")}, map[string]string{"example.com": "domain_not_allowed"}},
	} {
		session, _ := startFetch(t, row.flags...)
		for host, want := range row.want {
			if got := fetch(t.Context(), session, fetchArgs{URL: "http://" + host}); !strings.Contains(got, want) {
				t.Errorf("%v, %s: got %q, want %q", row.flags, host, got, want)
			}
		}
	}

	log := filepath.Join(dir, "audit.jsonl")
	session, stderr := startFetch(t, "-allow", "example.com", "-agent-id", "research", "-audit", log)
	rig.Overlay(t, "/etc/hosts", "127.0.0.1 example.com\n") // A second lookup would find a trap.
	wantAll(t, fetch(t.Context(), session, fetchArgs{URL: "https://example.com/"}), ok)
	fetch(t.Context(), session, fetchArgs{URL: "https://evil.test/secret"})
	session.Close()
	if got := stderr(); strings.Count(got, "\n") != 1 || !strings.Contains(got, `"host":"evil.test","port":443,"tool":"fetch","agent_id":"research"`) {
		t.Errorf("standard error: %s", got)
	}
	lines, _ := os.ReadFile(log)
	wantAll(t, string(lines), `"verdict":"allow"`, `"host":"example.com"`, `"host":"evil.test"`, `"agent_id":"research"`)

	for want, flags := range map[string][]string{
		"-allow:2":            {"-allow", "a.example", "-allow", "https://b.example/x"},
		"-allow:1":            {"-allow", ""},
		"@none":               {"-allow", "@none"},
		"missing":             {"-allow-file", "missing"},
		"keep one of the two": {"-allow", "any", "-server", w.guard.Addr},
		"need -allow":         {"-via", "127.0.0.1:3128"},
		"need dnsguard":       {"-allow", "any", "-rule", "proxy 127.0.0.1:3128"},
		"carries MCP":         {"-allow", "any", "-audit", "stdout"},
		"NO_SUCH_VARIABLE":    {"-allow", "any", "-via", "$NO_SUCH_VARIABLE"},
	} {
		if got := rig.Run(t, "", rig.Binary(t, "guardfetch"), flags...); got.Code != 2 || got.Stdout != "" || !strings.Contains(got.Stderr, want) {
			t.Errorf("%q: got %+v, want %q", flags, got, want)
		}
	}
}

func TestGuardfetchViaSquid(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	w := sites.New(t)
	t.Setenv("SSL_CERT_FILE", w.CAFile)
	rig.Overlay(t, "/etc/resolv.conf", "nameserver "+sites.Resolver+"\n")
	// As Squid comes, it opens tunnels to port 443 alone. The header is that of agent:secret.
	squid := w.Squid(t, "acl tls port 443\nacl known req_header Proxy-Authorization YWdlbnQ6c2VjcmV0\n"+
		"http_access deny !known\nhttp_access deny CONNECT !tls\nhttp_access allow all")
	t.Setenv("CORP_PROXY", "http://agent:secret@"+squid.Addr)
	password := regexp.MustCompile("secret|YWdlbnQ6c2VjcmV0")
	want := func(flags []string, rows map[string]string) {
		t.Helper()
		session, stderr := startFetch(t, flags...)
		for url, want := range rows {
			if got := fetch(t.Context(), session, fetchArgs{URL: url, Full: true}); !strings.Contains(got, want) || password.MatchString(got+stderr()) {
				t.Errorf("%v, %s: got %q, want %q", flags, url, got, want)
			}
		}
	}

	want([]string{"-via", "$CORP_PROXY", "-allow", sites.OK, "-rule", "allow_private " + sites.Private + " 10.9.0.0/24"}, map[string]string{
		"https://" + sites.OK:      "site ok.example over HTTP/2.0",
		"http://" + sites.OK:       "site ok.example over HTTP/1.1",
		"http://" + sites.Private:  "site db.corp.example",
		"https://" + sites.Other:   "blocked: domain_not_allowed",
		"http://" + squid.Addr:     "blocked: ip_literal_blocked",
		"http://" + sites.Resolver: "blocked: ip_literal_blocked",
	})
	rig.Eventually(t, "Squid's log", func() bool { return strings.Contains(squid.Log(), "GET http://ok.example/") })
	if log := squid.Log(); strings.Contains(log, sites.Private) || strings.Contains(log, sites.Other) {
		t.Errorf("Squid was asked:\n%s", log)
	}
	// Nothing listens there, so the page is Squid's own.
	want([]string{"-via", "$CORP_PROXY", "-allow", sites.OK + ":81"}, map[string]string{"http://" + sites.OK + ":81": "The error page is withheld"})
	want([]string{"-via", squid.Addr, "-allow", "any"}, map[string]string{
		"https://" + sites.OK:     "via proxy answered 403",
		"http://" + sites.Private: "blocked: private_ip_range",
	})
	const unusable = "could not use its via proxy"
	want([]string{"-via", rig.FreeAddr(t), "-allow", "any"}, map[string]string{"https://" + sites.OK: unusable, "http://" + sites.OK: unusable})

	rig.Overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.54\n") // a network with no outside DNS
	want([]string{"-via", "$CORP_PROXY", "-allow", sites.OK, "-allow", "**." + sites.Other}, map[string]string{
		"https://" + sites.OK:      "site ok.example",
		"https://a." + sites.Other: "only if an -allow rule names it exactly",
	})
}

func TestWhatTheCommandsLink(t *testing.T) {
	for pkg, unwanted := range map[string][]string{
		"./cmd/guardfetch": {"github.com/coredns/", "k8s.io/"},
		"./client":         {"/internal/policy", "/internal/service", "publicsuffix", "modelcontextprotocol"},
	} {
		deps := rig.Must(t, "go", "list", "-C", rig.Root(), "-deps", pkg)
		for _, name := range unwanted {
			if strings.Contains(deps, name) {
				t.Errorf("%s links %s", pkg, name)
			}
		}
	}
}
