package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/auditlog/report"
	"github.com/dnsguard/dnsguard/internal/auditlog/suggest"
	"github.com/dnsguard/dnsguard/internal/auditlog/verify"
)

const auditUsage = `Usage:
  dnsguard audit report [-since WHEN] [-conf FILE] [-top N] [-json] [FILE...]
  dnsguard audit suggest [-since WHEN] [-profile NAME] [FILE...]
  dnsguard audit verify -key FILE [FILE...]

report sums up a log, suggest writes allow rules for the hosts that no rule names,
and verify checks the chain. With no FILE they read standard input. They skip other
log lines, and the prefixes that kubectl and docker compose add.

Exit status: 0 done, or intact; 1 altered; 2 bad usage, or unreadable input.
`

// auditMemory has the garbage collector keep the process under 256 MB. The readers' tables are smaller still.
const auditMemory = 170 << 20

// An auditCommand declares its flags, and returns what runs once they are set.
type auditCommand func(*flag.FlagSet) func(in auditlog.Input, out io.Writer) error

var auditCommands = map[string]auditCommand{"report": auditReport, "suggest": auditSuggest, "verify": auditVerify}

var errAltered = errors.New("the log is not intact")

func runAudit(args []string) int {
	if len(args) == 0 || auditCommands[args[0]] == nil {
		if fmt.Fprint(os.Stderr, auditUsage); len(args) > 0 && slices.Contains([]string{"-h", "-help", "--help"}, args[0]) {
			return 0
		}
		return fail(exitUsage, errors.New("after audit, say report, suggest or verify"))
	}
	flags := flag.NewFlagSet("audit "+args[0], flag.ContinueOnError)
	run := auditCommands[args[0]](flags)
	paths, code, ok := parseFlags(flags, auditUsage, args[1:])
	if !ok {
		return code
	}

	debug.SetMemoryLimit(auditMemory)
	in := auditlog.Input{Paths: paths, Stdin: os.Stdin, Warnings: os.Stderr}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		in.Terminal = os.Stderr
	}
	out := bufio.NewWriter(os.Stdout)
	switch err := errors.Join(run(in, out), out.Flush()); {
	case err == nil:
		return 0
	case errors.Is(err, errAltered):
		return 1
	default:
		return fail(exitUsage, err)
	}
}

func sinceFlag(flags *flag.FlagSet, since *time.Time) {
	flags.Func("since", "leave out lines before `WHEN`: a time ago (90m, 7d), a day in UTC (2027-01-02) or an RFC 3339 time", func(s string) (err error) {
		if count, ok := strings.CutSuffix(s, "d"); ok {
			if days, err := strconv.ParseUint(count, 10, 16); err == nil {
				s = strconv.FormatUint(24*days, 10) + "h"
			}
		}
		if ago, err := time.ParseDuration(s); err == nil && ago > 0 {
			*since = time.Now().Add(-ago)
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *since, err = time.Parse(layout, s); err == nil {
				return nil
			}
		}
		return errors.New("write 90m, 24h, 7d, 2027-01-02 or 2027-01-02T09:00:00Z")
	})
}

func auditReport(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	var opts report.Options
	sinceFlag(flags, &opts.Since)
	conf := flags.String("conf", "", "also name the rules of this Corefile that never fired")
	top := flags.Uint("top", 20, "rows in a table of the text, or 0 for all")
	asJSON := flags.Bool("json", false, "print one JSON object, with all rows")
	return func(in auditlog.Input, out io.Writer) error {
		if *conf != "" {
			inspection, err := inspect(*conf, false)
			if err != nil {
				return err
			}
			opts.Rules = inspection.Rules()
		}
		r, err := report.Read(in, opts)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return json.NewEncoder(out).Encode(r)
		default:
			return r.Print(out, int(min(*top, 1<<30)))
		}
	}
}

func auditSuggest(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	var opts suggest.Options
	sinceFlag(flags, &opts.Since)
	flags.Func("profile", "suggest only for the profile of this `NAME`", opts.AddProfile)
	return func(in auditlog.Input, out io.Writer) error {
		found, err := suggest.Read(in, opts)
		if err != nil {
			return err
		}
		return suggest.Corefile.Print(out, found)
	}
}

func auditVerify(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	var paths []string
	flags.Func("key", "the `FILE` that audit_key names; repeat it if the key was changed", func(path string) error {
		paths = append(paths, path)
		return nil
	})
	return func(in auditlog.Input, out io.Writer) error {
		if len(paths) == 0 {
			return errors.New("verify needs -key FILE, the file that audit_key names")
		}
		var keys [][]byte
		for _, path := range paths {
			key, err := audit.ReadKey(path)
			if err != nil {
				return err
			}
			keys = append(keys, key)
		}
		r, err := verify.Log(in, keys)
		if err != nil {
			return err
		}
		if r.Print(out, in); !r.Intact() {
			return errAltered
		}
		return nil
	}
}
