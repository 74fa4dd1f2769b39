// Package version names the release that a binary was built from.
package version

// Version is set at link time:
//
//	go build -ldflags "-X github.com/dnsguard/dnsguard/internal/version.Version=1.2.3"
var Version = "dev"
