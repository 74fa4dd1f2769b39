// Guardfetch is an MCP server with one tool, fetch, that reaches only what a dnsguard policy allows.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/client/mcpguard"
	"github.com/dnsguard/dnsguard/internal/version"
)

// softMemoryLimit has garbage collected early when many large pages are under way.
const softMemoryLimit = 160 << 20

func main() {
	start := run
	if os.Getenv(workerEnv) != "" {
		start = runWorker
	}
	if err := start(); err != nil {
		fmt.Fprintln(os.Stderr, "guardfetch:", err)
		os.Exit(2)
	}
}

func run() error {
	opts := parseFlags()
	if opts.showVersion {
		fmt.Println("guardfetch", version.Version)
		return nil
	}
	if err := opts.check(); err != nil {
		return err
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(softMemoryLimit, softMemoryLimit/defaultMaxBytes*opts.maxBytes))
	}
	rejections := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{ReplaceAttr: likeTheServer})
	guardOpts := client.Options{Server: opts.server, Logger: slog.New(rejections), MaxRedirects: opts.maxRedirects}
	if opts.maxRedirects == 0 {
		guardOpts.MaxRedirects = -1 // To the client, zero means its default.
	}
	if opts.standsAlone() {
		embedded, err := startEmbedded(opts)
		if err != nil {
			return err
		}
		defer embedded.close()
		guardOpts.Backend = embedded
	}
	guard, err := client.New(guardOpts)
	if err != nil {
		return fmt.Errorf("%w; or pass -allow RULE to work without one", err)
	}
	server, err := newServer(newFetcher(guard, opts))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if opts.listen != "" {
		return serveHTTP(ctx, server, opts)
	}
	return mcpguard.ServeStdio(ctx, server)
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
