// Package mcpguard screens the requests that an MCP server or gateway receives:
// every URL in their params must pass the policy of a dnsguard server.
//
// The gateway directory holds a whole gateway built on it.
package mcpguard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
)

// Options configure the middleware.
type Options struct {
	// Authorize runs before anything is looked up. Its error is returned to the
	// peer and ends the request. If nil, every caller may go on to be screened.
	Authorize func(ctx context.Context, method string, req mcp.Request) error
	// AgentID names the caller in the record of a rejection.
	// The default is the user of the request's bearer token.
	AgentID func(req mcp.Request) string
}

type screenKey struct{}

// Middleware returns middleware for [mcp.Server.AddReceivingMiddleware]. On every method
// it authorises the caller, then screens all of params, _meta included. The websiteUrl and icons
// that a client sends about itself are removed instead, or an allowlist would shut that client out.
//
// A denied tool call gets a result with isError, which the model can read, and any other
// request an invalid-params error. Both say "Request blocked: REASON". A [*client.Denial]
// that later middleware or a handler returns is answered in the same way.
func Middleware(guard *client.Guard, opts Options) mcp.Middleware {
	var links linkRemover
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if opts.Authorize != nil {
				if err := opts.Authorize(ctx, method, req); err != nil {
					return nil, err
				}
			}
			ctx = client.WithCaller(ctx, opts.caller(req))
			ctx = context.WithValue(ctx, screenKey{}, guard.NewScreen())
			if mcp.HasParams(req) {
				links.remove(req)
				if err := Screen(ctx, req.GetParams()); err != nil {
					return refuse(req, err)
				}
			}
			result, err := next(ctx, method, req)
			if err != nil {
				return refuse(req, err)
			}
			return result, nil
		}
	}
}

// Screen checks params again after they were changed, and asks the guard only about hosts
// that are new to this request. The context must have come through [Middleware].
func Screen(ctx context.Context, params mcp.Params) error {
	screen, ok := ctx.Value(screenKey{}).(*client.Screen)
	if !ok {
		return errors.New("mcpguard: Screen needs a context that came through Middleware")
	}
	// A tool's arguments are still raw here, so repeated keys survive.
	data, err := json.Marshal(params)
	if err != nil {
		return fmt.Errorf("mcpguard: %w", err)
	}
	_, err = screen.JSON(ctx, data)
	return err
}

// Caller returns the tool, session and bearer token's user of a request, for [client.WithCaller].
func Caller(req mcp.Request) client.Caller {
	caller := client.Caller{SessionID: req.GetSession().ID()}
	if call, ok := req.(*mcp.CallToolRequest); ok && call.Params != nil {
		caller.Tool = call.Params.Name
	}
	if extra := req.GetExtra(); extra != nil && extra.TokenInfo != nil {
		caller.AgentID = extra.TokenInfo.UserID
	}
	return caller
}

func (o Options) caller(req mcp.Request) client.Caller {
	caller := Caller(req)
	if o.AgentID != nil {
		caller.AgentID = o.AgentID(req)
	}
	return caller
}

// refuse words a denial for the peer, and passes any other error on.
func refuse(req mcp.Request, err error) (mcp.Result, error) {
	denial, ok := errors.AsType[*client.Denial](err)
	if !ok {
		return nil, err
	}
	text := "Request blocked: " + denial.Error()
	if _, ok := req.(*mcp.CallToolRequest); ok {
		return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: text}
}
