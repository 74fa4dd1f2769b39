package main

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
	"github.com/dnsguard/dnsguard/internal/version"
)

const (
	changedNote   = "The page was fetched more than once, and changed. This part continues only the latest fetch."
	refetchedNote = "No earlier copy with these arguments was kept, so the page was fetched now. If it has changed, this part may not continue the last."
)

// arguments have the names, defaults and bounds of the reference fetch server's, and add full.
type arguments struct {
	URL        string `json:"url" jsonschema:"The URL to fetch. It must start with https:// or http://."`
	MaxLength  int    `json:"max_length,omitempty" jsonschema:"The most characters to return."`
	StartIndex int    `json:"start_index,omitempty" jsonschema:"The character to start at, to read on after a result that was cut short. Keep full and raw as they were."`
	Full       bool   `json:"full,omitempty" jsonschema:"Return the whole page, not only its main content."`
	Raw        bool   `json:"raw,omitempty" jsonschema:"Return HTML as it is, not as Markdown."`
}

func (a arguments) form() form {
	switch {
	case a.Raw:
		return formRaw
	case a.Full:
		return formFull
	default:
		return formArticle
	}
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
	schema.Properties["full"].Default = json.RawMessage("false")
	schema.Properties["raw"].Default = json.RawMessage("false")
	return schema, nil
}

func newServer(f *fetcher) (*mcp.Server, error) {
	schema, err := inputSchema()
	if err != nil {
		return nil, err
	}
	// By default the SDK also offers logging and changes of the tool list, for which a client would keep a stream open.
	only := &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}
	server := mcp.NewServer(&mcp.Implementation{Name: "guardfetch", Version: version.Version}, &mcp.ServerOptions{Capabilities: only})
	mcp.AddTool(server, &mcp.Tool{
		Name: "fetch",
		Description: "Fetches a URL from the internet and returns the final URL, the HTTP status and the page. " +
			"HTML comes as Markdown, and only its main content unless full is set. " +
			"The URL must start with https:// or http://, or it is blocked as unparseable_url. " +
			"A network policy decides which hosts may be reached.",
		InputSchema: schema,
		Annotations: &mcp.ToolAnnotations{Title: "Fetch a URL", ReadOnlyHint: true, OpenWorldHint: new(true)},
	}, f.call)
	server.AddReceivingMiddleware(lenientArguments)
	return server, nil
}

func (f *fetcher) call(ctx context.Context, req *mcp.CallToolRequest, args arguments) (*mcp.CallToolResult, any, error) {
	caller := mcpguard.Caller(req)
	caller.AgentID = f.agentID
	address, _ := ctx.Value(callerKey{}).(string)
	key := pageKey{reader: cmp.Or(caller.SessionID, address), url: args.URL, form: args.form()}
	readingOn := args.StartIndex > 0
	p, cached, err := f.get(client.WithCaller(ctx, caller), key, readingOn)
	if err != nil {
		return textResult(f.explain(err), true), nil, nil
	}
	notes := p.Notes
	switch {
	case readingOn && !cached:
		notes = append(slices.Clip(notes), refetchedNote)
	case readingOn && p.changed:
		notes = append(slices.Clip(notes), changedNote)
	}
	return textResult(p.render(args, notes), p.status >= http.StatusBadRequest), nil, nil
}

func textResult(text string, isError bool) *mcp.CallToolResult {
	return &mcp.CallToolResult{IsError: isError, Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

// lenientArguments reads arguments as models mean them, before the schema judges them:
// null is one left out, "2000" and 2000.0 are 2000, and "true" is true.
func lenientArguments(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		var args map[string]json.RawMessage
		call, ok := req.(*mcp.CallToolRequest)
		if !ok || call.Params == nil || json.Unmarshal(call.Params.Arguments, &args) != nil {
			return next(ctx, method, req)
		}
		for name, value := range args {
			text := strings.ToLower(strings.Trim(string(value), `" `))
			number, err := strconv.ParseFloat(text, 64)
			switch {
			case string(value) == "null":
				delete(args, name)
			case name == "url":
			case text == "true", text == "false":
				args[name] = json.RawMessage(text)
			case err == nil && number == float64(int64(number)):
				args[name] = strconv.AppendInt(nil, int64(number), 10)
			}
		}
		call.Params.Arguments, _ = json.Marshal(args) // Each value is valid JSON.
		return next(ctx, method, req)
	}
}
