package mcpguard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
)

// Neither call here gets as far as a lookup, so the example runs without a server.
func ExampleMiddleware() {
	guard, err := client.New(client.Options{Server: "127.0.0.1:1053", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "tools"}, nil)
	server.AddReceivingMiddleware(mcpguard.Middleware(guard, mcpguard.Options{
		Authorize: func(_ context.Context, _ string, req mcp.Request) error {
			if mcpguard.Caller(req).Tool == "admin" {
				return errors.New("forbidden")
			}
			return nil
		},
	}))

	ctx := context.Background()
	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	go func() { _ = server.Run(ctx, serverEnd) }()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(ctx, clientEnd, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	for _, tool := range []string{"admin", "summarise"} {
		arguments := map[string]string{"text": "Read http://example.com:port/ first."}
		if result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments}); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(result.Content[0].(*mcp.TextContent).Text)
		}
	}
	// Output:
	// calling "tools/call": forbidden
	// Request blocked: unparseable_url
}
