package policy

import (
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Owner returns the domain that one party registered or was given, and that host
// is or lies under: example.co.uk for www.example.co.uk, and a.github.io for
// b.a.github.io. It returns "" for a public suffix, a single label and an address.
func Owner(host verdict.Host) verdict.Host {
	if host.Numeric() {
		return ""
	}
	domain, _ := publicsuffix.EffectiveTLDPlusOne(string(host)) // The error says that there is none.
	return verdict.Host(domain)
}

// privateTopLevel are the top-level names that no registry has, but that networks use.
var privateTopLevel = []verdict.Host{"alt", "corp", "example", "home", "i2p", "internal", "intranet", "invalid", "lan", "local", "localdomain", "localhost", "onion", "test"}

// isTopLevel reports whether a single label is a top-level name, and not just a word.
func isTopLevel(label verdict.Host) bool {
	_, icann := publicsuffix.PublicSuffix("any-name." + string(label))
	return icann || slices.Contains(privateTopLevel, label)
}

// sharedClouds are domains that are no public suffix themselves, but have
// customers' buckets and machines further down.
var sharedClouds = map[verdict.Host]bool{"amazonaws.com": true, "azure.com": true, "windows.net": true, "core.windows.net": true}

// OpenToAnyone reports whether strangers can get names that the pattern matches, as under *.github.io.
func (p Pattern) OpenToAnyone() bool {
	open, _ := p.openToAnyone()
	return open
}

// openToAnyone also reports whether they get them from a registry that ICANN lists.
func (p Pattern) openToAnyone() (open, icann bool) {
	if p.Reach == Exact || p.Reach == subtree {
		return false, false
	}
	suffix, icann := publicsuffix.PublicSuffix("any-name." + string(p.Host))
	// An unlisted top-level name, such as "internal", is the operator's own.
	open = len(suffix) >= len(p.Host) && (icann || strings.Contains(suffix, "."))
	return open || p.Reach == AnyDepth && sharedClouds[p.Host], open && icann
}
