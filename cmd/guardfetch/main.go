// Guardfetch is an MCP server with one tool, fetch, that reaches only what a dnsguard server allows.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/version"
)

const usage = `Usage: guardfetch [-server ADDR] [-http ADDR]

Serves the MCP tool "fetch" on standard input and output, or with -http at /mcp.
If $` + tokenEnv + ` is set, HTTP callers must send it as a bearer token.

`

type config struct {
	server, listen     string
	hosts              []verdict.Host
	userAgent, agentID string
	timeout            time.Duration
	maxBytes           int64
	showVersion        bool
}

func main() {
	start := run
	if os.Getenv(converterEnv) != "" {
		start = runConverter
	}
	if err := start(); err != nil {
		fmt.Fprintln(os.Stderr, "guardfetch:", err)
		os.Exit(2)
	}
}

func parseFlags() (c config) {
	flag.StringVar(&c.server, "server", "", "the guard's `address` (default $"+client.ServerEnv+", else the system's first nameserver)")
	flag.StringVar(&c.listen, "http", "", "serve Streamable HTTP on this `address`, such as 127.0.0.1:8080")
	flag.Func("http-host", "a `name` by which HTTP callers reach this server, beside localhost and addresses; repeat for more", func(name string) error {
		host, err := verdict.ParseHost(name)
		c.hosts = append(c.hosts, host)
		return err
	})
	flag.StringVar(&c.userAgent, "user-agent", "guardfetch/"+version.Version, "the User-Agent `header` to send")
	flag.StringVar(&c.agentID, "agent-id", "", "the `name` to record as agent_id")
	flag.DurationVar(&c.timeout, "timeout", 30*time.Second, "the time that one fetch may take")
	flag.Int64Var(&c.maxBytes, "max-bytes", 10<<20, "the size that a page may have after decompression")
	flag.BoolVar(&c.showVersion, "version", false, "print the version")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	return c
}

func run() error {
	c := parseFlags()
	if c.showVersion {
		fmt.Println("guardfetch", version.Version)
		return nil
	}
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q: URLs come from an MCP client; see -h", flag.Arg(0))
	}
	if c.timeout <= 0 || c.maxBytes <= 0 {
		return errors.New("-timeout and -max-bytes must be above zero")
	}
	audit := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{ReplaceAttr: likeTheServer})
	guard, err := client.New(client.Options{Server: c.server, Logger: slog.New(audit)})
	if err != nil {
		return err
	}
	server, err := newServer(guard, c)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if c.listen != "" {
		return serveHTTP(ctx, server, c)
	}
	if err := server.Run(ctx, &mcp.StdioTransport{}); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// likeTheServer gives a record the form of the server's audit lines.
func likeTheServer(_ []string, attr slog.Attr) slog.Attr {
	switch attr.Key {
	case slog.TimeKey:
		return slog.String(attr.Key, attr.Value.Time().UTC().Format("2006-01-02T15:04:05.000Z"))
	case slog.LevelKey, slog.MessageKey:
		return slog.Attr{}
	default:
		return attr
	}
}
