// Package test drives the built dnsguard binary against a scripted upstream on loopback.
package test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// auditLine is the fields that these tests look at.
type auditLine struct {
	Verdict, Reason, Host, Profile string
	Count                          int
}

// auditLines picks the audit lines from the guard's output.
func auditLines(t *testing.T, output string) (lines []auditLine) {
	t.Helper()
	for text := range strings.Lines(output) {
		if strings.HasPrefix(text, "{") {
			var line auditLine
			if err := json.Unmarshal([]byte(text), &line); err != nil {
				t.Fatalf("%v: %s", err, text)
			}
			lines = append(lines, line)
		}
	}
	return lines
}

// reasonOf returns the text of a reply's extended error.
func reasonOf(reply *dns.Msg) string {
	if opt := reply.IsEdns0(); opt != nil {
		for _, option := range opt.Option {
			if ede, ok := option.(*dns.EDNS0_EDE); ok {
				return ede.ExtraText
			}
		}
	}
	return ""
}
