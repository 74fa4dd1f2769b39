// Package control is the channel between a running sandbox and "dnsguard allow" and "dnsguard watch".
//
// It is an abstract Unix socket. Those belong to a network namespace, so no sandbox can reach one, and
// none outlives its process. They have no permissions, so each end checks who is at the other.
package control

import (
	"fmt"
	"os"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// request is all that a client sends. It asks either for rules to be added or, with none, for events.
type request struct {
	Allow []string
}

// response answers a request. Events follow it, if they were asked for.
type response struct {
	Error string
}

// Event is one decision of a sandbox's guard.
type Event struct {
	Decision verdict.Decision
	At       time.Time
	// Offer is the allow rule that would end this refusal, if a plain one can.
	Offer string
	// Missed is how many events before this one the watcher was too slow for.
	Missed int
}

const (
	// maxRequest holds some ten thousand rules.
	maxRequest = 1 << 20
	// timeout is for a request and its response.
	timeout = 10 * time.Second
)

// namePrefix starts the names of this user's sockets.
func namePrefix() string { return fmt.Sprintf("@dnsguard-run/%d/", os.Geteuid()) }
