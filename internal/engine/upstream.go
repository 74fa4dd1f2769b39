package engine

import (
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TryUpstream asks upstream for the root's name servers, which tells it nothing
// of the client's choosing. It returns why that failed, or "" if upstream answered.
// A client with no profile sends nothing upstream this way either.
func (e *Engine) TryUpstream(client Client) verdict.Reason {
	if e.Settings().Identify(client).Pending {
		e.awaitIdentity(client)
	}
	if e.Settings().Identify(client).Profile == nil {
		return verdict.ClientNotAllowed
	}
	if status := e.Store.Probe(client.Addr); status.IsFailure() {
		return failure(status)
	}
	return ""
}
