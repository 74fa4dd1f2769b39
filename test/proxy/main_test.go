// Package proxy tests the built binary's proxy with real clients and servers, by every way in.
package proxy

import (
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
