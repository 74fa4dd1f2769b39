//go:build !linux

package fence

import (
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestNeedsLinux(t *testing.T) {
	r := rig.Run(t, "", rig.Binary(t, "dnsguard"), "fence", "remove")
	if r.Code != 1 || !strings.Contains(r.Stderr, "needs Linux") {
		t.Errorf("got %+v, want a refusal that names Linux", r)
	}
	rig.NeedRoot(t) // says that the other tests were left out
}
