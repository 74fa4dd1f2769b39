// Package run tests "dnsguard run", "allow" and "watch", as a user without root and against test hosts of its own.
package run

import (
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
