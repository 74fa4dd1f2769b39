// Package fence tests the fence against the kernel. Each test runs in a network
// namespace of its own, the pod, whose only link leads to a second one, the
// world, which holds every address there is.
package fence

import (
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
