package guard

import (
	"regexp"
	"strings"
	"testing"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/plugin/ready"

	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/policy"
)

func parseBlock(block string) (*config.Config, error) {
	return parse(caddy.NewTestController("dns", block), "")
}

func TestMistakesNameTheirLineAndFix(t *testing.T) {
	for lines, want := range map[string]string{
		"deny_cdir 10.0.0.0/8":                    "did you mean deny_cidr?",
		"frobnicate":                              "starts with one of action, agent_id, allow,",
		"allow":                                   "write this line as: allow NAME[:PORTS]...",
		"allow a.example deny b.example":          "start a new line",
		"deny a.example Unlisted deny":            "start a new line",
		"allow *example.com":                      "write example.com for the name, *.example.com",
		"allow .example.com":                      "**.example.com",
		"allow api.*.example.com":                 "whole first label",
		"allow *":                                 "unlisted allow",
		"allow https://api.example.com/v1":        `write "api.example.com"`,
		"allow *.com":                             "public suffix",
		"allow **.co.uk":                          "public suffix",
		"allow *.ck":                              "public suffix",
		"allow 10.0.0.0/8":                        "allow_literal",
		"allow ::1":                               "allow_literal",
		"allow example.com 443":                   "example.com:443",
		"allow example.com:0":                     "not a list of ports",
		"allow a.example, b.example":              "comma",
		`allow ""`:                                "environment variable",
		"allow a.example {\n}":                    "write this line as",
		"deny evil.example:443":                   "deny covers them all",
		"deny_cidr 10.0.0.5/8":                    "write 10.0.0.0/8",
		"deny_file https://example.com/list":      "downloads nothing",
		"allow_private db.example 10.0.0.0/7":     "outside the private ranges",
		"allow_private db.example 127.0.0.0/8":    "outside the private ranges",
		"allow_private db.example 169.254.0.0/16": "no name may resolve",
		"allow_private db.example fd00:ec2::/64":  "no name may resolve",
		"allow_literal 169.254.169.254":           "nothing opens",
		"action drop":                             "write refuse or strip",
		"action strip\naction refuse":             "already set at Testfile:2",
		"ports 443-80":                            "not a list of ports",
		"min_ttl soon":                            "30s, 5m",
		"min_ttl -1":                              "not a duration",
		"min_ttl 1500ms":                          "write 2s",
		"max_ttl 10s":                             "min_ttl 30s is above max_ttl 10s",
		"timeout 0":                               "not a duration",
		"max_hosts 0":                             "from 1 to",
		"refuse_with servfail":                    "refused or nxdomain",
		"nat64 64:ff9b::/95":                      "/96",
		"audit denials":                           "audit stdout",
		"audit stdout all":                        "write denials",
		"from 10.0.0.0/8":                         "inside profile",
		"profile a\nallow a.example":              "between braces",
		"profile a {\nmin_ttl 5\n}":               "top level",
		"profile a {\nprofile b {\n}\n}":          "top level",
		"profile a {\n}\nprofile A {\n}":          "already defined",
		`profile a"b {` + "\n}":                   "not a name",
		"unlisted allow\nprofile a {\n}":          "never inherit",
		"profile a {\nfrom metadata agents\n}":    "PLUGIN/LABEL",
		"profile a {\nfrom metadata kubernetes/namespace x\n}": "kubernetes/client-namespace",
		"direct": "inside profile",
		"profile a {\ndelegate any deny b.example\n}":                  "start a new line",
		"proxy localhost:3128":                                         "127.0.0.1:3128",
		"proxy 0.0.0.0:3128":                                           "open relay",
		"proxy :3128\nprofile a {\nfrom 0.0.0.0/0\n}":                  "open relay",
		"proxy :3128\nprofile a {\nfrom 10.0.0.0/8\n}\nprofile b {\n}": "the profile b",
		"gateway 10.0.0.1 10.0.0.2":                                    "one address for each family",
		"gateway 0.0.0.0":                                              "clients can dial",
		"gateway 10.0.0.1 *":                                           "256 ports at most",
		"gateway 10.0.0.1\nfence":                                      "keep one of the two",
		"via socks5://proxy.example":                                   "http:// or https://",
		"via $DNSGUARD_TEST_UNSET":                                     "is not set",
		"ech strip":                                                    "allow or deny",
		"allow_metadata 169.254.170.23:80":                             "add the line fence",
		"fence\nallow_metadata 10.0.0.1:80":                            "no metadata address",
		"fence\nallow_metadata 169.254.170.23":                         "an address and a port",
		"}\nguard {":                                                   "already has a guard",
	} {
		_, err := parseBlock("guard {\n" + lines + "\n}")
		if err == nil || !strings.Contains(err.Error(), want) || !regexp.MustCompile(`^Testfile:\d+: `).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %q", lines, err, want)
		}
	}
}

func TestNoMessageShowsThePasswordOfVia(t *testing.T) {
	for _, url := range []string{"http://u:secret@", "ftp://u:secret@h", "http://u:secret/x@h", "u:secret@h:99999", "http://u:secret%zz@h"} {
		if _, err := parseBlock("guard {\nvia " + url + "\n}"); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", url, err)
		}
	}
	if got := must(parseBlock("guard {\nvia u:secret@proxy.example\n}")).Via.String(); got != "http://proxy.example:80" {
		t.Errorf("got %s", got)
	}
}

func TestUnlistedDefault(t *testing.T) {
	for block, want := range map[string]policy.Unlisted{
		"guard":                    policy.UnlistedAllow,
		"guard { deny a.example }": policy.UnlistedAllow,
		"guard { allow_private a.example 10.0.0.0/8 }":              policy.UnlistedAllow,
		"\ufeffguard {\r\n\tALLOW\tA.Example. # why\r\n\r\n}\r\n":   policy.UnlistedDeny,
		"guard {\nallow a.example\nUnlisted LOG\nports 80, 8080\n}": policy.UnlistedLog,
		"guard { profile a { } }":                                   policy.UnlistedDeny,
	} {
		if got := policy.Compile(&must(parseBlock(block)).Policy, nil).Profiles[0].Unlisted; got != want {
			t.Errorf("%q: got unlisted %s", block, got)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("allow *.a.test:22\nprofile p {\nfrom 10.0.0.0/8\nallow_private b.test fc00::/7\ndeny *.c\n}\nnat64 fd12::/64\nallow_literal ::/0 *\nsearch *.x")
	f.Fuzz(func(t *testing.T, lines string) {
		if strings.Contains(strings.ToLower(lines), "_file") || strings.Contains(strings.ToLower(lines), "_key") {
			t.Skip("it would read files of this machine")
		}
		conf, err := parseBlock("guard {\n" + lines + "\n}")
		if err != nil {
			if !strings.HasPrefix(err.Error(), "Testfile:") {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		p := policy.Compile(&conf.Policy, nil)
		p.Lint()
		for _, span := range p.Profiles[0].Literals() {
			if policy.IsMetadata(span.First) || policy.IsMetadata(span.Last) {
				t.Fatalf("%v opens a metadata address", span)
			}
		}
	})
}

func TestNotReadyBeforeItHasStarted(t *testing.T) {
	var g ready.Readiness = new(Guard)
	if g.Ready() {
		t.Error("ready with nothing opened")
	}
}
