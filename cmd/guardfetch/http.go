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

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// tokenEnv is not a flag, since any user can read a command line.
const tokenEnv = "GUARDFETCH_TOKEN"

// firstStatelessRevision is a date, as all revisions are, so they compare as text.
const firstStatelessRevision = "2026-07-28"

const (
	maxSessions = 4096
	// sessionIdle frees the sessions of clients that left without a word.
	sessionIdle = time.Hour
	// maxRequest fits the longest URL even if JSON escapes all of it.
	maxRequest = 1 << 20
	// headerTimeout and idleTimeout close the sockets of silent callers.
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

func serveHTTP(ctx context.Context, server *mcp.Server, c *options) error {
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
	handler := limitSessions(server, byRevision(server))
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

// callerKey holds the address of an HTTP caller that has no session.
type callerKey struct{}

func isStateless(r *http.Request) bool {
	return r.Header.Get("Mcp-Protocol-Version") >= firstStatelessRevision
}

// byRevision serves each revision of MCP in its own way. The SDK serves the stateless ones only with a
// handler that has no sessions, and the earlier ones need their session to cancel a call.
func byRevision(server *mcp.Server) http.Handler {
	newHandler := func(stateless bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{
			Stateless:                    stateless,
			PropagateRequestCancellation: true,
			SessionTimeout:               sessionIdle,
			MaxRequestBodyBytes:          maxRequest,
			DisableLocalhostProtection:   true, // checkHost does this on every address, and knows -http-host
		})
	}
	stateless, stateful := newHandler(true), newHandler(false)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isStateless(r) {
			stateful.ServeHTTP(w, r)
			return
		}
		address, _, _ := net.SplitHostPort(r.RemoteAddr) // net/http wrote it.
		stateless.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, address)))
	})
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

// requireToken answers as RFC 6750 says. The SDK's check sends no challenge to a caller without a token.
func requireToken(token string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		challenge := `Bearer realm="guardfetch"`
		if strings.EqualFold(scheme, "Bearer") {
			if subtle.ConstantTimeCompare([]byte(strings.TrimSpace(given)), []byte(token)) == 1 {
				next.ServeHTTP(w, r)
				return
			}
			challenge += `, error="invalid_token"`
		}
		w.Header().Set("WWW-Authenticate", challenge)
		http.Error(w, "send the value of "+tokenEnv+" as a bearer token", http.StatusUnauthorized)
	})
}

func limitSessions(server *mcp.Server, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		opensOne := isStateless(r) || r.Header.Get("Mcp-Session-Id") == ""
		if opensOne && len(slices.Collect(server.Sessions())) >= maxSessions {
			http.Error(w, "too many sessions", http.StatusServiceUnavailable)
			return
		}
		next.ServeHTTP(w, r)
	})
}
