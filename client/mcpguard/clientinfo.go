package mcpguard

import (
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// linkRemover takes websiteUrl and icons out of what a client says about itself.
type linkRemover struct {
	mu sync.Mutex // The requests of one session share its copy of the client's info.
}

func (l *linkRemover) remove(req mcp.Request) {
	// From revision 2026-07-28 on the info is in each request, and before that in initialize.
	if info, ok := req.GetParams().GetMeta()[mcp.MetaKeyClientInfo].(map[string]any); ok {
		delete(info, "websiteUrl")
		delete(info, "icons")
	}
	if params, ok := req.GetParams().(*mcp.InitializeParams); ok {
		l.removeFrom(params)
	}
	// The SDK copies the first request's info to the session before any middleware runs.
	if session, ok := req.GetSession().(*mcp.ServerSession); ok {
		l.removeFrom(session.InitializeParams())
	}
}

func (l *linkRemover) removeFrom(params *mcp.InitializeParams) {
	if params == nil || params.ClientInfo == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	// A handler may be reading it by now, so write only the first time.
	if info := params.ClientInfo; info.WebsiteURL != "" || info.Icons != nil {
		info.WebsiteURL = ""
		info.Icons = nil
	}
}
