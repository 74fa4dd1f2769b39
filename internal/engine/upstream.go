package engine

import (
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TryUpstream asks upstream for the root's name servers, which tells it nothing
// of the client's choosing. It returns why that failed, or "" if upstream answered.
func (e *Engine) TryUpstream(client Client) verdict.Reason {
	if status := e.Store.Probe(client.Addr); status.IsFailure() {
		return failure(status)
	}
	return ""
}
