// Guardcheck asks a dnsguard server for its verdict on hosts and URLs.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/version"
)

const usage = `Usage:
  guardcheck [-server ADDR] [-json] [-any-scheme] [--] TARGET...   check hosts, host:port or URLs
  guardcheck [-server ADDR] [-json] -scan                          check every URL in the JSON on standard input
  guardcheck [-server ADDR] [-json] -doctor                        check that this pod is protected

Exit 0: all allowed; 1: any denied; 2: no verdict to be had, or bad usage.

`

// exitCode is ordered: of several results, the highest stands.
type exitCode int

const (
	exitAllowed exitCode = iota
	exitDenied
	exitNoVerdict
)

var (
	server      = flag.String("server", "", "the guard's `address` (default $"+client.ServerEnv+", else the system's first nameserver)")
	asJSON      = flag.Bool("json", false, "print one JSON object a line")
	anyScheme   = flag.Bool("any-scheme", false, "judge the host and port of ssh://, postgres:// and other URLs, which are otherwise scheme_blocked")
	scanning    = flag.Bool("scan", false, "check every URL in the JSON on standard input")
	doctoring   = flag.Bool("doctor", false, "check that this pod is protected")
	timeout     = flag.Duration("timeout", 0, "how long to wait for a verdict, or for all those of -scan (default 5s)")
	showVersion = flag.Bool("version", false, "print the version")
)

func main() {
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	code, err := run(context.Background(), flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "guardcheck:", err)
		code = exitNoVerdict
	}
	os.Exit(int(code))
}

func run(ctx context.Context, targets []string) (exitCode, error) {
	switch hasTargets := len(targets) > 0; {
	case *showVersion:
		fmt.Println("guardcheck", version.Version)
		return exitAllowed, nil
	case *scanning && *doctoring, hasTargets == (*scanning || *doctoring):
		flag.Usage()
		return exitNoVerdict, errors.New("give targets, or -scan, or -doctor")
	case *anyScheme && !hasTargets:
		return exitNoVerdict, errors.New("-any-scheme is for targets; -scan finds only http and https URLs")
	case *doctoring:
		return doctor(ctx), nil
	}
	guard, err := newGuard(*server)
	if err != nil {
		return exitNoVerdict, err
	}
	if *scanning {
		return scan(ctx, guard)
	}
	return checkTargets(ctx, guard, targets)
}

func newGuard(server string) (*client.Guard, error) {
	return client.New(client.Options{Server: server, Timeout: *timeout, Logger: slog.New(slog.DiscardHandler)})
}

// printLine prints one result, as JSON under -json.
func printLine(line fmt.Stringer) {
	if *asJSON {
		_ = json.NewEncoder(os.Stdout).Encode(line)
	} else {
		fmt.Println(line)
	}
}
