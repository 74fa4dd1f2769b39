package fence

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/test/rig"
)

// No acknowledgement is asked for, so this shows that silence does mean success.
func TestAFailedWriteIsNoticed(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	k, err := openKernel(nopObserver{})
	must(t, err)
	defer k.close()
	grant := []element{{nthAddr(0), ssh[0], &grants.Basis{Host: "a.test"}, time.Hour, add}}
	if err := k.write(grant); !errors.Is(err, unix.ENOENT) {
		t.Errorf("a write with no table gave %v", err)
	}
	must(t, k.replace(layout{}, nil))
	must(t, k.write(grant))
	if got := k.elements(); len(got) != 1 || got[0].addr != grant[0].addr || got[0].ports != ssh[0] || got[0].basis.Host != "a.test" {
		t.Errorf("the table holds %+v", got)
	}
}
