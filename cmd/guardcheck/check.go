package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dnsguard/dnsguard/client"
)

// checkAtOnce keeps slow hosts from holding up a long list, without flooding the guard.
const checkAtOnce = 64

func checkTargets(ctx context.Context, guard *client.Guard, targets []string) (exitCode, error) {
	if !slices.Contains(os.Args, "--") {
		for _, target := range targets {
			if strings.HasPrefix(target, "-") {
				return exitNoVerdict, fmt.Errorf("%q follows a target: put flags first, or -- before the targets", target)
			}
		}
	}
	verdicts, errs := make([]client.Verdict, len(targets)), make([]error, len(targets))
	var group errgroup.Group
	group.SetLimit(checkAtOnce)
	for i, target := range targets {
		group.Go(func() error {
			verdicts[i], errs[i] = check(ctx, guard, target)
			return nil
		})
	}
	_ = group.Wait()
	code := report(verdicts)
	advised := map[string]bool{"": true}
	for _, v := range verdicts {
		if fix := fixFor(v); !advised[fix] {
			advised[fix] = true
			fmt.Fprintln(os.Stderr, "fix:", fix)
		}
	}
	return code, whyUnreachable(guard, errs...)
}

func check(ctx context.Context, guard *client.Guard, target string) (client.Verdict, error) {
	if !*anyScheme || !hasOtherScheme(target) {
		return guard.Check(ctx, target)
	}
	hostport, refusal := hostPortOf(target)
	if refusal != "" {
		return client.Verdict{Reason: refusal}, nil
	}
	return guard.CheckHost(ctx, hostport)
}

func scan(ctx context.Context, guard *client.Guard) (exitCode, error) {
	text := transform.NewReader(os.Stdin, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, client.MaxJSONBytes+1))
	if err != nil {
		return exitNoVerdict, err
	}
	screen := guard.NewScreen()
	verdicts, err := screen.JSON(ctx, data)
	if errors.Is(err, client.ErrNotJSON) {
		return exitNoVerdict, fmt.Errorf("standard input is %w", err)
	}
	return report(verdicts), whyUnreachable(guard, screen.Err())
}

// whyUnreachable returns what first kept a check from reaching the guard, if anything did.
func whyUnreachable(guard *client.Guard, denials ...error) error {
	for _, denial := range denials {
		cause := errors.Unwrap(denial)
		if errors.Is(cause, client.ErrOutOfTime) {
			return fmt.Errorf("%w; pass a longer -timeout", cause)
		}
		if cause != nil {
			advice := "name the guard with -server or " + client.ServerEnv
			if namedServer() != "" {
				advice = "check that dnsguard is running there"
			}
			return fmt.Errorf("no verdict from %s (%w); %s", guard.Server(), cause, advice)
		}
	}
	return nil
}

// namedServer returns the guard's address, if the user gave one.
func namedServer() string { return cmp.Or(*server, os.Getenv(client.ServerEnv)) }

func report(verdicts []client.Verdict) exitCode {
	code := exitAllowed
	for _, v := range verdicts {
		line := verdictLine{"deny", v.Host, v.Port, v.Reason, v.Addrs}
		switch {
		case v.Allowed():
			line.Verdict = "allow"
		case v.Reason.Transient():
			code = exitNoVerdict
		default:
			code = max(code, exitDenied)
		}
		printLine(line)
	}
	return code
}

// verdictLine holds no text of the target but its parsed host, so it is safe in a terminal or a log.
type verdictLine struct {
	Verdict string        `json:"verdict"`
	Host    string        `json:"host"`
	Port    uint16        `json:"port,omitempty"`
	Reason  client.Reason `json:"reason,omitempty"`
	Addrs   []netip.Addr  `json:"addrs,omitempty"`
}

func (l verdictLine) String() string {
	words := []string{l.Verdict, cmp.Or(l.Host, "-")}
	if l.Port != 0 {
		words[1] = net.JoinHostPort(l.Host, strconv.Itoa(int(l.Port)))
	}
	if l.Reason != "" {
		words = append(words, string(l.Reason))
	}
	for _, addr := range l.Addrs {
		words = append(words, addr.String())
	}
	return strings.Join(words, " ")
}
