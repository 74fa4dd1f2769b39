//go:build !linux

package proxy

import (
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestProxy(t *testing.T) { rig.Skip(t, "Linux, for network namespaces") }
