package main

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// tokenEnv is not a flag, since any user can read a command line.
const tokenEnv = "GUARDFETCH_TOKEN"

const (
	maxSessions = 4096
	// sessionIdle frees the sessions of clients that left without a word.
	sessionIdle = time.Hour
	// maxRequest holds the longest URL even if JSON escapes all of it.
	maxRequest = 1 << 20
	// headerTimeout and idleTimeout keep silent callers from holding sockets.
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

func serveHTTP(ctx context.Context, server *mcp.Server, c config) error {
	addr, err := net.ResolveTCPAddr("tcp", c.listen)
	if err != nil {
		return fmt.Errorf("-http: %w", err)
	}
	token := strings.TrimSpace(os.Getenv(tokenEnv))
	if token == "" && !addr.IP.IsLoopback() {
		return fmt.Errorf("-http %s reaches beyond loopback: set %s to a secret, or listen on 127.0.0.1", c.listen, tokenEnv)
	}
	if len(strings.Fields(token)) > 1 {
		return fmt.Errorf("%s has a space in it, which a bearer token cannot have", tokenEnv)
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return err
	}
	handler := limitSessions(server, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
		SessionTimeout:             sessionIdle,
		MaxRequestBodyBytes:        maxRequest,
		DisableLocalhostProtection: true, // checkHost does this on every address, and knows -http-host
	}))
	if token != "" {
		handler = requireToken(token, handler)
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", checkHost(c.hosts, checkOrigin(handler)))
	web := &http.Server{Handler: mux, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout}
	defer context.AfterFunc(ctx, func() { _ = web.Close() })()

	fmt.Fprintf(os.Stderr, "guardfetch is ready at http://%s/mcp\n", listener.Addr())
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// checkHost stops a web page that has pointed its own name at this server. Such a page cannot send an address as Host.
func checkHost(names []verdict.Host, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		target, err := verdict.ParseTarget(r.Host)
		if err != nil || !target.Addr.IsValid() && target.Host != "localhost" && !slices.Contains(names, target.Host) {
			http.Error(w, "this Host is not known: start guardfetch with -http-host NAME", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// checkOrigin stops pages of other sites on every method; [http.CrossOriginProtection] lets GET through.
func checkOrigin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, origin := range r.Header.Values("Origin") {
			if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
				http.Error(w, "requests from another Origin are refused", http.StatusForbidden)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func requireToken(token string, next http.Handler) http.Handler {
	verify := func(_ context.Context, given string, _ *http.Request) (*auth.TokenInfo, error) {
		if subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1 {
			return nil, auth.ErrInvalidToken
		}
		return &auth.TokenInfo{}, nil
	}
	return auth.RequireBearerToken(verify, &auth.RequireBearerTokenOptions{AllowMissingExpiration: true})(next)
}

func limitSessions(server *mcp.Server, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Session-Id") == "" && len(slices.Collect(server.Sessions())) >= maxSessions {
			http.Error(w, "too many sessions", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}
