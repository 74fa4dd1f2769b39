// Gateway is an example: an MCP server on standard input and output that passes tool
// calls to another server. It authorises, screens, redacts, screens again, and only then
// dials the upstream server, whose address is checked and pinned like any other.
//
//	go run ./client/mcpguard/gateway -upstream https://tools.example.com/mcp -tools search,fetch
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
)

var (
	self = &mcp.Implementation{Name: "gateway", Version: "example"}
	// A key starts a word, unlike the end of "task-management". In JSON that may be after an escape, such as \n.
	apiKeys = regexp.MustCompile(`(\\u[[:xdigit:]]{4}|\\[a-z]|[[:^alpha:]])sk-[A-Za-z0-9]{8,}`)
)

type gateway struct {
	upstream string
	tools    []string
	web      *http.Client
}

func main() {
	upstream := flag.String("upstream", "", "the `URL` of the MCP server behind the gateway")
	tools := flag.String("tools", "", "the `names` of the tools that may be called, with commas between")
	flag.Parse()

	guard, err := client.New(client.Options{Logger: slog.New(slog.NewJSONHandler(os.Stderr, nil))})
	if err != nil {
		log.Fatal(err)
	}
	if v, err := guard.CheckURL(context.Background(), *upstream); v.Reason.Transient() {
		log.Fatalf("no verdict on -upstream from the guard at %s (set by %s, else the first nameserver): %v", guard.Server(), client.ServerEnv, err)
	} else if err != nil {
		log.Fatalf("-upstream is denied: %v; it must be a URL that the guard allows (a local address needs allow_literal)", err)
	}
	g := gateway{*upstream, strings.Split(*tools, ","), guard.HTTPClient()}
	server := mcp.NewServer(self, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}})
	server.AddReceivingMiddleware(mcpguard.Middleware(guard, mcpguard.Options{Authorize: g.authorize}), g.relay)
	if err := mcpguard.ServeStdio(context.Background(), server); err != nil {
		log.Fatal(err)
	}
}

func (g gateway) authorize(_ context.Context, _ string, req mcp.Request) error {
	if call, ok := req.(*mcp.CallToolRequest); ok && !slices.Contains(g.tools, call.Params.Name) {
		return errors.New("this tool is forbidden")
	}
	return nil
}

// relay sees only requests that were authorised and screened.
func (g gateway) relay(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		switch req := req.(type) {
		case *mcp.ListToolsRequest:
			return g.listTools(ctx)
		case *mcp.CallToolRequest:
			return g.callTool(ctx, req.Params)
		default:
			return next(ctx, method, req)
		}
	}
}

func (g gateway) callTool(ctx context.Context, call *mcp.CallToolParamsRaw) (mcp.Result, error) {
	if len(call.Arguments) == 0 { // It would be sent on as null, which servers refuse.
		call.Arguments = []byte("{}")
	}
	// Taking text out can join what is left into a URL that was not there before.
	call.Arguments = apiKeys.ReplaceAll(call.Arguments, []byte("$1"))
	if err := mcpguard.Screen(ctx, call); err != nil {
		return nil, err
	}
	session, err := g.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: call.Name, Arguments: call.Arguments})
	if err != nil {
		return nil, err
	}
	delete(result.Meta, mcp.MetaKeyServerInfo) // The client is talking to the gateway, which the SDK then names.
	return result, nil
}

func (g gateway) listTools(ctx context.Context) (mcp.Result, error) {
	session, err := g.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	list := &mcp.ListToolsResult{Tools: []*mcp.Tool{}}
	list.CacheScope = "private" // The SDK fills this required field only in the lists that it builds.
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			return nil, err
		}
		if slices.Contains(g.tools, tool.Name) {
			list.Tools = append(list.Tools, tool)
		}
	}
	return list, nil
}

func (g gateway) connect(ctx context.Context) (*mcp.ClientSession, error) {
	transport := &mcp.StreamableClientTransport{Endpoint: g.upstream, HTTPClient: g.web, DisableStandaloneSSE: true}
	return mcp.NewClient(self, nil).Connect(ctx, transport, nil)
}
