package main

import (
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/client"
)

func TestTheFixForAnAddressIsARuleThatWouldWork(t *testing.T) {
	for addr, want := range map[string]string{
		"93.184.216.34":  `"allow NAME:22"`,
		"100.64.0.5":     `"allow_private NAME:22 100.64.0.5"`,
		"64:ff9b::a00:5": `"allow_private NAME:22 10.0.0.5"`,
		"168.63.129.16":  "",
		"fd00:ec2::254":  "",
		"198.18.0.1":     "",
	} {
		got := fixFor(client.Verdict{Host: addr, Port: 22, Reason: client.IPLiteralBlocked})
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", addr, got, want)
		}
	}
}
