package engine

import (
	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// TryUpstream asks upstream for the root's name servers, which tells it nothing
// of the client's choosing. It returns why that failed, or "" if upstream answered.
func (e *Engine) TryUpstream(client Client) verdict.Reason {
	answer := e.Store.Relay(client.Addr, "", dns.TypeNS)
	switch {
	case answer == nil:
		return verdict.Overloaded
	case answer.Status.IsFailure():
		return failure(answer.Status)
	default:
		return ""
	}
}
