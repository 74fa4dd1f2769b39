//go:build !linux

package run

import (
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestOtherSystemsArePointedToTheProxy(t *testing.T) {
	r := rig.Run(t, "", rig.Binary(t, "dnsguard"), "run", "--", "echo", "ran")
	if r.Code != 125 || r.Stdout != "" || !strings.Contains(r.Stderr, "proxy") {
		t.Errorf("got %+v", r)
	}
}
