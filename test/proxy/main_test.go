// Package proxy tests the built binary's proxy with real clients and servers, by every way in.
package proxy

import (
	"fmt"
	"os"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

// TestMain also makes the test binary a client, since a sandbox takes only commands.
func TestMain(m *testing.M) {
	if len(os.Args) != 3 || clients[os.Args[1]] == nil {
		rig.Main(m)
		return
	}
	if err := clients[os.Args[1]](os.Args[2]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}
