package config

import (
	"strings"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

func parse(text string) (*Config, error) {
	var lines []*Line
	for i, one := range strings.Split(text, "\n") {
		line, err := ParseLine(one, verdict.Origin{File: "f", Line: i + 1})
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	return Parse(lines, verdict.Origin{File: "f"}, "/etc/guard")
}

func TestLinesBecomeSettings(t *testing.T) {
	c, err := parse("MIN_TTL 60\nports 22, 443\ndeny_file 'my list' # why\ngateway 10.96.0.53 22,79-81,443")
	if err != nil {
		t.Fatal(err)
	}
	if top := &c.Policy.Top; c.MinTTL != time.Minute || c.MaxTTL != time.Hour || top.Ports.String() != "22,443" || top.Lists[0].Path != "/etc/guard/my list" {
		t.Errorf("got %+v", c)
	}
	if g := c.GatewayRules(); g.Ports.String() != "22,79,81" || g.At.Line != 4 || Default().GatewayRules() != nil {
		t.Errorf("got the gateway %+v", g)
	}
}

func TestAnErrorNamesTheLineAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"alow a.test":                "f:1: unknown word \"alow\": did you mean allow?",
		"allow a.test deny b.test":   "f:1: allow: deny is a directive",
		"timeout 1s\ntimeout 2s":     "f:2: timeout is already set at f:1",
		"min_ttl 2h":                 "f:1: min_ttl 2h0m0s is above max_ttl",
		"allow ''":                   "f:1: a value is empty",
		"proxy :3128":                "f:1: proxy listens beyond loopback",
		"gateway 10.96.0.53 1-257":   "f:1: gateway: a gateway listens on 256 ports at most",
		"gateway 10.96.0.53 22,,443": "f:1: gateway: \"22,,443\" is not a list of ports",
	} {
		if _, err := parse(text); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAHostMayBeNamedLikeADirective(t *testing.T) {
	for _, host := range append([]string{"a.test", "proxy:22"}, directiveWords...) {
		if c, err := parse("allow " + NameArg(host)); err != nil || c.Policy.Top.Allow.Len() != 1 {
			t.Errorf("%s: %v", host, err)
		}
	}
}
