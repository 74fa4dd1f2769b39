package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/weburl"
)

// The limits of one JSON text. Past any of them it is denied as input_too_large.
const (
	MaxJSONBytes = 16 << 20
	MaxJSONDepth = 256
	MaxJSONHosts = 1024 // different pairs of host and port
)

// askAtOnce bounds the sockets that one text opens, and its burst at the server.
const askAtOnce = 64

// ErrNotJSON is wrapped by the error for a text that cannot be screened because it is not JSON.
var ErrNotJSON = errors.New("not JSON")

// ErrOutOfTime is the cause of a denial if the server answered, but not for all of a text's hosts within the timeout.
var ErrOutOfTime = errors.New("time ran out")

var errTooLarge = errors.New("past a limit")

// A Screen checks the URLs in the JSON of one request. It remembers its verdicts, so
// that a second look after a transformation asks only about new hosts. Make a new
// one for each request. It is safe for concurrent use.
type Screen struct {
	guard *Guard

	mu      sync.Mutex
	replies map[verdict.Target]reply
}

// NewScreen returns a Screen that knows no verdicts yet.
func (g *Guard) NewScreen() *Screen {
	return &Screen{guard: g, replies: map[verdict.Target]reply{}}
}

// JSON checks every http and https URL in the strings and keys of data, which holds one
// JSON value or several. It returns one verdict for each origin, in the order found.
// The error is the first [*Denial], or wraps [ErrNotJSON]; only nil lets data pass.
func (s *Screen) JSON(ctx context.Context, data []byte) ([]Verdict, error) {
	origins, err := findOrigins(data)
	if errors.Is(err, errTooLarge) {
		origins = []weburl.Origin{{Refusal: InputTooLarge}}
	} else if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.askAboutNew(ctx, origins)

	verdicts := make([]Verdict, 0, len(origins))
	denied := map[weburl.Origin]bool{}
	var first error
	for _, o := range origins {
		r := s.replies[o.Target]
		v := judge(o, r.Answer)
		if !v.Allowed() {
			// Two readings of a URL may come to the same denial.
			key := weburl.Origin{Refusal: v.Reason}
			if v.Host != "" {
				key.Scheme, key.Target = o.Scheme, o.Target
			}
			if denied[key] {
				continue
			}
			denied[key] = true
			if err := s.guard.deny(ctx, v, r.err); first == nil {
				first = err
			}
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, first
}

// Err returns why a verdict of an earlier call is missing, if one is. It wraps [ErrOutOfTime] if that is the cause.
func (s *Screen) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.replies {
		if r.err != nil {
			return &Denial{Verdict: Verdict{Reason: r.Reason}, cause: r.err}
		}
	}
	return nil
}

func (s *Screen) askAboutNew(ctx context.Context, origins []weburl.Origin) {
	fresh := map[verdict.Target]*reply{}
	for _, o := range origins {
		if r, known := s.replies[o.Target]; o.Refusal == "" && (!known || r.Reason.Transient()) {
			fresh[o.Target] = new(reply)
		}
	}
	if len(fresh) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.guard.opts.Timeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(askAtOnce)
	for target, r := range fresh {
		group.Go(func() error {
			*r = s.guard.ask(ctx, target)
			return nil
		})
	}
	_ = group.Wait()
	answered := 0
	for _, r := range fresh {
		if r.err == nil {
			answered++
		}
	}
	for target, r := range fresh {
		if answered > 0 && (errors.Is(r.err, context.DeadlineExceeded) || errors.Is(r.err, os.ErrDeadlineExceeded)) {
			r.Reason = UpstreamTimeout
			r.err = fmt.Errorf("%w after %v, with %d of %d hosts checked", ErrOutOfTime, s.guard.opts.Timeout, answered, len(fresh))
		}
		s.replies[target] = *r
	}
}

func findOrigins(data []byte) ([]weburl.Origin, error) {
	if len(data) > MaxJSONBytes {
		return nil, errTooLarge
	}
	var finder weburl.Finder
	if err := eachString(data, finder.Scan); err != nil {
		return nil, err
	}
	targets := map[verdict.Target]bool{}
	for _, o := range finder.Origins {
		if o.Refusal == "" {
			targets[o.Target] = true
		}
		if o.Refusal == InputTooLarge || len(targets) > MaxJSONHosts {
			return nil, errTooLarge
		}
	}
	return finder.Origins, nil
}

// notJSON names the flaw without the keys that lead to it, which may be secret.
func notJSON(err error) error {
	if flaw, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("%w: at byte %d: %w", ErrNotJSON, flaw.ByteOffset, flaw.Err)
	}
	return fmt.Errorf("%w: it is empty", ErrNotJSON)
}

// eachString visits every string and key, unescaped. It reads tokens, since decoding
// into a map would hide all but one value of a repeated key.
func eachString(data []byte, visit func([]byte)) error {
	// JavaScript writes half a surrogate pair when it cuts a string short.
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var unescaped []byte
	for {
		start := dec.InputOffset()
		token, err := dec.ReadToken()
		switch {
		case errors.Is(err, io.EOF) && start > 0:
			return nil
		case err != nil:
			return notJSON(err)
		case dec.StackDepth() > MaxJSONDepth:
			return errTooLarge
		case token.Kind() != '"':
			continue
		}
		quoted := data[start:dec.InputOffset()]
		quoted = quoted[bytes.IndexByte(quoted, '"'):]
		if bytes.IndexByte(quoted, '\\') < 0 {
			visit(quoted[1 : len(quoted)-1])
			continue
		}
		// The only error left is invalid UTF-8, which comes back as U+FFFD.
		unescaped, _ = jsontext.AppendUnquote(unescaped[:0], quoted)
		visit(unescaped)
	}
}
