package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// maxCallerField bounds a record, since a remote peer chooses the name of the tool.
const maxCallerField = 256

// Caller says on whose behalf a check is made. It appears in the record of a
// rejection, and has no bearing on the verdict.
type Caller struct {
	Tool, SessionID, AgentID string
}

type callerKey struct{}

// WithCaller returns a context under which rejections are recorded as the caller's.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// deny records a rejection, in the field names of the server's audit lines, and returns its error.
func (g *Guard) deny(ctx context.Context, v Verdict, cause error) error {
	denial := &Denial{Verdict: v, cause: cause}
	if errors.Is(cause, context.Canceled) {
		return denial // The caller gave up; nothing was rejected.
	}
	attrs := []slog.Attr{slog.String("verdict", verdict.Deny.String()), slog.String("reason", string(v.Reason))}
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value[:min(len(value), maxCallerField)]))
		}
	}
	add("scheme", v.Scheme)
	add("host", v.Host)
	if v.Port != 0 {
		attrs = append(attrs, slog.Int("port", int(v.Port)))
	}
	caller, _ := ctx.Value(callerKey{}).(Caller)
	add("tool", caller.Tool)
	add("session_id", caller.SessionID)
	add("agent_id", caller.AgentID)
	cmp.Or(g.opts.Logger, slog.Default()).LogAttrs(ctx, slog.LevelWarn, "rejected", append(attrs, slog.Int("count", 1))...)
	return denial
}
