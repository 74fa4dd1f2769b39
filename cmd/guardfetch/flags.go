package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/internal/version"
)

const usage = `Usage: guardfetch -allow RULE... [flags]   with a policy of its own
       guardfetch [-server ADDR] [flags]   under a running dnsguard

Serves the MCP tool "fetch" on standard input and output, or with -http at /mcp.
If $` + tokenEnv + ` is set, HTTP callers must send it as a bearer token.

`

const defaultMaxBytes = 10 << 20

type options struct {
	server string

	allow, allowFiles, rules []string
	via, audit               string

	listen string
	hosts  []verdict.Host

	userAgent, agentID string
	timeout            time.Duration
	maxBytes           int64
	maxRedirects       int
	showVersion        bool
}

func parseFlags() *options {
	o := new(options)
	repeatable := func(name, usage string, values *[]string) {
		flag.Func(name, usage+"; repeat for more", func(value string) error {
			*values = append(*values, value)
			return nil
		})
	}
	repeatable("allow", "allow a `rule`: NAME, NAME:PORTS, @PRESET, or any for every public host", &o.allow)
	repeatable("allow-file", "allow the rules in this `file`", &o.allowFiles)
	repeatable("rule", "with -allow: a `line` of the guard block, such as 'deny ads.example'", &o.rules)
	flag.StringVar(&o.via, "via", "", "with -allow: leave through the HTTP proxy at this `URL`; $NAME reads it from the environment")
	flag.StringVar(&o.audit, "audit", "", "with -allow: write every decision, the allowed ones too, to this `file`")
	flag.StringVar(&o.server, "server", "", "the guard's `address` (default $"+client.ServerEnv+", else the system's first nameserver)")
	flag.StringVar(&o.listen, "http", "", "serve Streamable HTTP on this `address`, such as 127.0.0.1:8080")
	flag.Func("http-host", "a `name` by which HTTP callers reach this server, beside localhost and addresses; repeat for more", func(name string) error {
		host, err := verdict.ParseHost(name)
		o.hosts = append(o.hosts, host)
		return err
	})
	flag.StringVar(&o.userAgent, "user-agent", "guardfetch/"+version.Version, "the User-Agent `header` to send")
	flag.StringVar(&o.agentID, "agent-id", "", "the `name` to record as agent_id")
	flag.DurationVar(&o.timeout, "timeout", 30*time.Second, "the time that one fetch may take")
	flag.Int64Var(&o.maxBytes, "max-bytes", defaultMaxBytes, "the size that a page may have after decompression")
	flag.IntVar(&o.maxRedirects, "max-redirects", 10, "the redirects that one fetch may follow")
	flag.BoolVar(&o.showVersion, "version", false, "print the version")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	return o
}

// standsAlone reports whether the guard runs inside this process.
func (o *options) standsAlone() bool { return len(o.allow) > 0 || len(o.allowFiles) > 0 }

func (o *options) check() error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: give -allow once for each rule, and URLs through an MCP client; see -h", flag.Arg(0))
	case o.timeout <= 0 || o.maxBytes <= 0:
		return errors.New("-timeout and -max-bytes must be above zero")
	case o.maxRedirects < 0:
		return errors.New("-max-redirects must be zero or more")
	case o.standsAlone() && o.server != "":
		return errors.New("-allow gives guardfetch a policy of its own, and -server takes that of a running guard: keep one of the two")
	case !o.standsAlone() && (o.via != "" || o.audit != "" || len(o.rules) > 0):
		return errors.New("-via, -rule and -audit need -allow or -allow-file; -allow any allows every public host")
	}
	return nil
}
