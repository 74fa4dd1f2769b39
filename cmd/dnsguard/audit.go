package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/auditlog/page"
	"github.com/dnsguard/dnsguard/internal/auditlog/report"
	"github.com/dnsguard/dnsguard/internal/auditlog/suggest"
	"github.com/dnsguard/dnsguard/internal/auditlog/tail"
	"github.com/dnsguard/dnsguard/internal/auditlog/verify"
)

const auditUsage = `Usage:
  dnsguard audit report [FILTERS] [-json | -html] [-top N] [-conf FILE] [-fail-on-denial] [FILE...]
  dnsguard audit tail [FILTERS] [-n N] [FILE]
  dnsguard audit suggest [FILTERS] [-denied] [-format corefile|list|egresspolicy] [FILE...]
  dnsguard audit verify -key FILE [FILE...]

report says what was contacted and what needs a look, tail follows a log as it grows,
suggest writes the rules that a run needed, and verify checks the chain. FILTERS are
-since, -agent, -host and -profile. With no FILE they read standard input. They skip
other log lines, and the prefixes that kubectl and docker compose add.

Exit status: 0 done, or intact; 1 altered, or a denial under -fail-on-denial;
2 bad usage, or unreadable input.
`

// auditMemory has the garbage collector keep the process under 256 MB. The program's
// own pages take some 45 MB beside it, and the readers' tables stay under 120 MB.
const auditMemory = 170 << 20

// An auditCommand declares its flags, and returns what runs once they are set.
type auditCommand func(*flag.FlagSet) func(in auditlog.Input, out io.Writer) error

var auditCommands = map[string]auditCommand{"report": auditReport, "tail": auditTail, "suggest": auditSuggest, "verify": auditVerify}

var (
	errAltered = errors.New("the log is not intact")
	errDenials = errors.New("-fail-on-denial")
)

func runAudit(args []string) int {
	if len(args) == 0 || auditCommands[args[0]] == nil {
		fmt.Fprint(os.Stderr, auditUsage)
		if len(args) > 0 && slices.Contains([]string{"-h", "-help", "--help"}, args[0]) {
			return 0
		}
		return fail(exitUsage, errors.New("after audit, say report, tail, suggest or verify"))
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
	case errors.Is(err, errDenials):
		return fail(1, err)
	default:
		return fail(exitUsage, err)
	}
}

func filterFlags(flags *flag.FlagSet, f *auditlog.Filter) {
	flags.Func("agent", "only this `AGENT`: a namespace/pod, pod, namespace or address, with * for any text; repeat it for more", f.AddAgent)
	flags.Func("host", "only this `HOST` and the names below it; repeat it for more", f.AddHost)
	flags.Func("profile", "only the profile of this `NAME`; repeat it for more", f.AddProfile)
	flags.Func("since", "leave out lines before `WHEN`: a time ago (90m, 7d), a day in UTC (2027-01-02) or an RFC 3339 time", func(s string) (err error) {
		if count, ok := strings.CutSuffix(s, "d"); ok {
			if days, err := strconv.ParseUint(count, 10, 16); err == nil {
				s = strconv.FormatUint(24*days, 10) + "h"
			}
		}
		if ago, err := time.ParseDuration(s); err == nil && ago > 0 {
			f.Since = time.Now().Add(-ago)
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if f.Since, err = time.Parse(layout, s); err == nil {
				return nil
			}
		}
		return errors.New("write 90m, 24h, 7d, 2027-01-02 or 2027-01-02T09:00:00Z")
	})
}

func auditReport(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	var opts report.Options
	filterFlags(flags, &opts.Filter)
	conf := flags.String("conf", "", "also name the rules of this Corefile that never fired")
	top := flags.Uint("top", 20, "rows in a table of the text, or 0 for all")
	asJSON := flags.Bool("json", false, "print one JSON object, with all rows")
	flags.BoolVar(&opts.Detailed, "html", false, "print one web page that needs nothing beside it")
	failOnDenial := flags.Bool("fail-on-denial", false, "exit 1 if the policy denied anything, or decisions were dropped or cannot be read")
	return func(in auditlog.Input, out io.Writer) error {
		if *asJSON && opts.Detailed {
			return errors.New("give -json or -html, not both")
		}
		if *conf != "" {
			inspection, err := inspect(*conf, false)
			if err != nil {
				return err
			}
			opts.Rules = inspection.Rules()
		}
		in.TextOnly = *failOnDenial
		r, err := report.Read(in, opts)
		switch {
		case err != nil:
		case *asJSON:
			err = r.WriteJSON(out)
		case opts.Detailed:
			err = page.Write(out, r, opts.String())
		default:
			err = r.Print(out, int(min(*top, math.MaxInt32)))
		}
		switch {
		case err != nil || !*failOnDenial:
			return err
		case r.ByPolicy > 0:
			return fmt.Errorf("%w: the policy denied %d of %d decisions", errDenials, r.ByPolicy, r.Decisions)
		case r.Dropped > 0:
			return fmt.Errorf("%w: the guard dropped %d decisions, which may have been denials", errDenials, r.Dropped)
		case r.Damaged > 0:
			return fmt.Errorf("%w: torn or damaged lines may have been denials (%d in all)", errDenials, r.Damaged)
		default:
			return nil
		}
	}
}

func auditTail(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	opts := tail.Options{Colour: wantsColour()}
	filterFlags(flags, &opts.Filter)
	backlog := flags.Uint("n", 10, "start with this many of the decisions that FILE holds; -since prints all from then on")
	return func(in auditlog.Input, _ io.Writer) error {
		opts.Backlog = int(min(*backlog, math.MaxInt32))
		return tail.Print(context.Background(), os.Stdout, in, opts)
	}
}

func auditSuggest(flags *flag.FlagSet) func(auditlog.Input, io.Writer) error {
	var opts suggest.Options
	filterFlags(flags, &opts.Filter)
	flags.BoolVar(&opts.Denied, "denied", false, "also suggest the names that an allowlist refused")
	format := suggest.Corefile
	flags.Func("format", "print this `FORMAT`: corefile (the default), list for allow_file, or egresspolicy for kubectl", func(name string) (err error) {
		format, err = suggest.ParseFormat(name)
		return err
	})
	return func(in auditlog.Input, out io.Writer) error {
		opts.ByNamespace = format == suggest.EgressPolicy
		found, err := suggest.Read(in, opts)
		if err != nil {
			return err
		}
		return format.Print(out, found)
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
		r.Print(out, in)
		if !r.Intact() {
			return errAltered
		}
		return nil
	}
}
