package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
	"github.com/dnsguard/dnsguard/internal/version"
)

// arguments have the names, defaults and bounds of the reference fetch server's.
type arguments struct {
	URL        string `json:"url" jsonschema:"The URL to fetch. It must start with https:// or http://."`
	MaxLength  int    `json:"max_length,omitempty" jsonschema:"The most characters to return."`
	StartIndex int    `json:"start_index,omitempty" jsonschema:"The character to start at, to read on after a result that was cut short."`
	Raw        bool   `json:"raw,omitempty" jsonschema:"Return HTML as it is, not as Markdown."`
}

func inputSchema() (*jsonschema.Schema, error) {
	schema, err := jsonschema.For[arguments](nil)
	if err != nil {
		return nil, err
	}
	schema.AdditionalProperties = nil // The reference server ignores arguments that it does not know.
	length, start := schema.Properties["max_length"], schema.Properties["start_index"]
	length.Default, length.Minimum, length.Maximum = json.RawMessage("5000"), new(1.0), new(999_999.0)
	start.Default, start.Minimum = json.RawMessage("0"), new(0.0)
	schema.Properties["raw"].Default = json.RawMessage("false")
	return schema, nil
}

func newServer(guard *client.Guard, c config) (*mcp.Server, error) {
	schema, err := inputSchema()
	if err != nil {
		return nil, err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "guardfetch", Version: version.Version}, nil)
	tool := &mcp.Tool{
		Name: "fetch",
		Description: "Fetches a URL from the internet and returns the final URL, the HTTP status and the page, HTML as Markdown. " +
			"The URL must start with https:// or http://, or it is blocked as unparseable_url. " +
			"A network policy decides which hosts may be reached.",
		InputSchema: schema,
		Annotations: &mcp.ToolAnnotations{Title: "Fetch a URL", ReadOnlyHint: true, OpenWorldHint: new(true)},
	}
	f := newFetcher(guard, c)
	mcp.AddTool(server, tool, func(ctx context.Context, req *mcp.CallToolRequest, args arguments) (*mcp.CallToolResult, any, error) {
		caller := mcpguard.Caller(req)
		caller.AgentID = c.agentID
		p, err := f.fetch(client.WithCaller(ctx, caller), args.URL, args.Raw)
		if err != nil {
			return textResult(explain(err), true), nil, nil
		}
		return textResult(p.render(args), p.status >= http.StatusBadRequest), nil, nil
	})
	server.AddReceivingMiddleware(dropNulls)
	return server, nil
}

// dropNulls reads a null argument as one left out, which is what models mean by it.
func dropNulls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		var args map[string]json.RawMessage
		if call, ok := req.(*mcp.CallToolRequest); ok && call.Params != nil && json.Unmarshal(call.Params.Arguments, &args) == nil {
			maps.DeleteFunc(args, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
			call.Params.Arguments, _ = json.Marshal(args) // It was JSON a moment ago.
		}
		return next(ctx, method, req)
	}
}

func textResult(text string, isError bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{IsError: isError, Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// explain tells the agent why there is no page.
func explain(err error) string {
	if denial, ok := errors.AsType[*client.Denial](err); ok {
		return "Fetch blocked: " + denial.Error()
	}
	return "Fetch failed: " + string(asFailure(err))
}

// render keeps the markers of the reference server, which prompts and agents look for.
func (p page) render(args arguments) string {
	status := strings.TrimSpace(fmt.Sprint(p.status, " ", http.StatusText(p.status)))
	_, rest := cutRunes(p.text, args.StartIndex)
	shown, rest := cutRunes(rest, args.MaxLength)
	if rest != "" {
		shown += fmt.Sprintf("\n\n<error>Content truncated. Call the fetch tool with a start_index of %d to get more content.</error>",
			args.StartIndex+args.MaxLength)
	}
	if shown == "" && args.StartIndex > 0 {
		shown = "<error>No more content available.</error>"
	}
	return fmt.Sprintf("Status: %s\nContents of %s:\n%s", status, p.url, shown)
}

// cutRunes cuts text after n characters.
func cutRunes(text string, n int) (before, after string) {
	for i := range text {
		if n == 0 {
			return text[:i], text[i:]
		}
		n--
	}
	return text, ""
}
