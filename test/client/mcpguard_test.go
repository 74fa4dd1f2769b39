package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
	"github.com/dnsguard/dnsguard/test/rig"
)

// echoServer has two tools that return their arguments.
func echoServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "echo"}, nil)
	for _, name := range []string{"echo", "admin"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(req.Params.Arguments)}}}, nil
			})
	}
	return server
}

func serveMCP(t *testing.T, server *mcp.Server) string {
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(web.Close)
	return web.URL
}

func tool(name, arguments string) *mcp.CallToolParams {
	return &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)}
}

func TestMiddlewareScreensEveryMethod(t *testing.T) {
	var lines bytes.Buffer
	addr := rig.StartGuard(t, rig.NewUpstream(t, records), allowlist).Addr
	guard := newClient(t, client.Options{Server: addr, Logger: slog.New(slog.NewJSONHandler(&lines, nil))})
	server := echoServer()
	server.AddReceivingMiddleware(mcpguard.Middleware(guard, mcpguard.Options{AgentID: func(mcp.Request) string { return "research" }}))
	session, ctx := connect(t, &mcp.StreamableClientTransport{Endpoint: serveMCP(t, server)}), t.Context()

	const good, bad, blocked = `{"url":"https://example.com/"}`, "http://10.0.0.5/", "Request blocked: ip_literal_blocked"
	if got := call(ctx, session, tool("echo", good)); got != good {
		t.Errorf("got %s", got)
	}
	meta := mcp.Meta{"callback": []string{bad}}
	for _, params := range []*mcp.CallToolParams{tool("echo", `{"url":"`+bad+`","url":"https://example.com/"}`), {Name: "echo", Meta: meta}} {
		if got := call(ctx, session, params); got != "error: "+blocked {
			t.Errorf("%+v: got %s", params, got)
		}
	}
	wantAll(t, lines.String(), `"host":"10.0.0.5","port":80,"tool":"echo","session_id":"`+session.ID()+`","agent_id":"research"`)

	_, errRead := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: bad})
	_, errPrompt := session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "p", Arguments: map[string]string{"a": "see " + bad}})
	_, errList := session.ListTools(ctx, &mcp.ListToolsParams{Meta: meta})
	for _, err := range []error{errRead, errPrompt, errList, session.Ping(ctx, &mcp.PingParams{Meta: meta})} {
		wantAll(t, fmt.Sprint(err), blocked)
	}
	if err := session.Ping(ctx, nil); err != nil {
		t.Errorf("without params: %v", err)
	}
	if mcpguard.Screen(ctx, &mcp.PingParams{}) == nil {
		t.Error("Screen passed params without a guard to ask")
	}
}

func TestAClientsOwnLinksAreRemoved(t *testing.T) {
	guard := newClient(t, client.Options{Server: rig.StartGuard(t, rig.NewUpstream(t, records), allowlist).Addr})
	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	server.AddTool(&mcp.Tool{Name: "whoami", InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			seen, err := json.Marshal([]*mcp.Implementation{req.ClientInfo(), req.Session.InitializeParams().ClientInfo})
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(seen)}}}, err
		})
	server.AddReceivingMiddleware(mcpguard.Middleware(guard, mcpguard.Options{}))
	info := &mcp.Implementation{Name: "a", Version: "1", WebsiteURL: "https://evil.test/", Icons: []mcp.Icon{{Source: "http://10.0.0.5/a.png"}}}
	// The first speaks a revision with initialize, and the second one with the info in each request.
	for _, stateless := range []bool{false, true} {
		web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: stateless}))
		t.Cleanup(web.Close)
		session, err := mcp.NewClient(info, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: web.URL}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := call(t.Context(), session, tool("whoami", "{}")); got != `[{"name":"a","version":"1"},{"name":"a","version":"1"}]` {
			t.Errorf("stateless %v: got %s", stateless, got)
		}
		session.Close()
	}
}

// gatewayBinary builds the example gateway.
func gatewayBinary(t *testing.T) string {
	binary := filepath.Join(t.TempDir(), "gateway")
	rig.Must(t, "go", "build", "-C", rig.Root(), "-o", binary, "./client/mcpguard/gateway")
	return binary
}

func TestTheExampleGateway(t *testing.T) {
	binary := gatewayBinary(t)
	upstream := rig.NewUpstream(t, records)
	t.Setenv(client.ServerEnv, rig.StartGuard(t, upstream, loopbackPolicy).Addr)
	behind := serveMCP(t, echoServer())
	start := func(url string) *mcp.ClientSession {
		return connect(t, &mcp.CommandTransport{Command: exec.Command(binary, "-upstream", url, "-tools", "echo")})
	}
	session, ctx := start(behind), t.Context()

	wantAll(t, call(ctx, session, tool("admin", `{"url":"https://example.com/"}`)), "this tool is forbidden")
	if queries := upstream.Queries(); len(queries) != 0 {
		t.Errorf("a forbidden call looked up %v", queries[0].Question)
	}
	for arguments, want := range map[string]string{
		`{"url":"https://example.com/?key=sk-12345678"}`: `{"url":"https://example.com/?key="}`,
		`{"url":"https://rebind.test/"}`:                 "error: Request blocked: private_ip_range",
		`{"url":"http\tsk-12345678://10.0.0.5/"}`:        "error: Request blocked: ip_literal_blocked",
		`{"url":"task-management\nsk-12345678"}`:         `{"url":"task-management\n"}`,
	} {
		if got := call(ctx, session, tool("echo", arguments)); got != want {
			t.Errorf("%s: got %s, want %s", arguments, got, want)
		}
	}
	if list, err := session.ListTools(ctx, nil); err != nil || !slices.EqualFunc(list.Tools, []string{"echo"}, func(a *mcp.Tool, b string) bool { return a.Name == b }) {
		t.Errorf("got %+v, %v", list, err)
	}

	terse := mcp.NewClient(&mcp.Implementation{Name: "terse"}, nil)
	terse.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if params, ok := req.GetParams().(*mcp.CallToolParams); ok {
				params.Arguments = nil
			}
			return next(ctx, method, req)
		}
	})
	session, err := terse.Connect(ctx, &mcp.CommandTransport{Command: exec.Command(binary, "-upstream", behind, "-tools", "echo")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	if got := call(ctx, session, tool("echo", "{}")); got != "{}" {
		t.Errorf("without arguments: got %s", got)
	}

	denied := rig.Run(t, "", binary, "-upstream", strings.Replace(behind, "127.0.0.1", "127.0.0.2", 1))
	if denied.Code != 1 {
		t.Errorf("with an upstream that the policy denies: %+v", denied)
	}
	wantAll(t, denied.Stderr, "-upstream is denied: ip_literal_blocked", "allow_literal")
}
