package main

import (
	"errors"
	"flag"
	"fmt"
	golog "log"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/dnsguard/dnsguard/internal/sandbox"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const runUsage = `Usage: dnsguard run [flags] -- COMMAND...

Runs a command whose only way to the network is a guard of its own. It needs Linux, but no root.
It confines the network, not files. With no -allow, -allow-file or -conf, any public host is allowed.

  dnsguard run -allow @anthropic -allow @github -allow mirror.example.com -- claude

It exits as the command does, or with 125 if it cannot confine, 126 if the command cannot
be run, and 127 if there is no such command.
`

// runOptions are the flags of run.
type runOptions struct {
	sandbox     sandbox.Config
	lines       []ruleFlag
	conf        string
	learn       string
	audit       string
	failOnBlock bool
	quiet       bool
}

func (o *runOptions) flags() *flag.FlagSet {
	flags := flag.NewFlagSet("run", flag.ContinueOnError)
	line := func(name, help string) {
		flags.Func(name, help, func(value string) error {
			o.lines = append(o.lines, ruleFlag{name, value})
			return nil
		})
	}
	// An empty value most likely comes from a variable that is not set, and must not pass for no flag.
	file := func(path *string, name, help string) {
		flags.Func(name, help, func(value string) error {
			if value == "" || *path != "" {
				return errors.New("name one file")
			}
			*path = value
			return nil
		})
	}
	port := func(ports *[]uint16, name, help string) {
		flags.Func(name, help, func(value string) error {
			number, err := verdict.ParsePort(value)
			if !slices.Contains(*ports, number) {
				*ports = append(*ports, number)
			}
			return err
		})
	}
	line(allowFlag, "allow a `RULE`: a name, NAME:PORTS or @preset; repeat it")
	line(allowFileFlag, "allow the rules in a list `FILE`, which is read once")
	line(ruleLineFlag, "add any other rule or setting as a `LINE`, such as 'allow_private db.corp:5432 10.20.0.0/24'")
	file(&o.conf, "conf", "take the guard and upstream of a Corefile `FILE`; none of its listeners is opened")
	file(&o.learn, "learn", "allow any public host on any port, then add the rules that the run needed to `FILE`")
	port(&o.sandbox.HostPorts, "host-port", "127.0.0.1:`PORT` inside leads to the host's (a local model server)")
	port(&o.sandbox.Publish, "publish", "the host's 127.0.0.1:`PORT` leads inside (a dev server, a login callback)")
	flags.Func("socket", "leave the host's Unix socket at `PATH` open (ssh-agent)", func(path string) error {
		o.sandbox.Sockets = append(o.sandbox.Sockets, path)
		return nil
	})
	flags.BoolVar(&o.sandbox.StrictSockets, "strict-sockets", false, "also close Unix sockets that the host makes later, by Landlock; nested mounts then fail")
	file(&o.audit, "audit", "write audit lines to `FILE`")
	flags.BoolVar(&o.failOnBlock, "fail-on-block", false, "exit 1 if the command succeeded but something was blocked")
	flags.BoolVar(&o.quiet, "quiet", false, "print no summary")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), runUsage, "\nFlags:\n")
		flags.PrintDefaults()
	}
	return flags
}

func runCommand(args []string) int {
	var o runOptions
	flags := o.flags()
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return sandbox.ExitFailed
	}
	o.sandbox.Command = flags.Args()
	if err := o.check(); err != nil {
		return fail(sandbox.ExitFailed, err)
	}
	// Standard output is the command's alone, and a closed standard error must not end the guard.
	golog.SetOutput(os.Stderr)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	exit, err := o.run()
	if notRun, ok := errors.AsType[*sandbox.Error](err); ok {
		return fail(notRun.Code, err)
	}
	if err != nil {
		return fail(sandbox.ExitFailed, err)
	}
	exit.Raise()
	return exit.Code
}

func (o *runOptions) check() error {
	if len(o.sandbox.Command) == 0 {
		return errors.New("name a command: dnsguard run [flags] -- COMMAND...") //nolint:revive,staticcheck // The dots are syntax.
	}
	for _, port := range o.sandbox.Publish {
		if slices.Contains(o.sandbox.HostPorts, port) {
			return fmt.Errorf("-host-port and -publish both name port %d, which would then lead to itself", port)
		}
	}
	return nil
}

func (o *runOptions) run() (sandbox.Exit, error) {
	o.sandbox.Env = proxiedEnvironment(os.Environ())
	box, err := sandbox.Start(o.sandbox)
	if err != nil {
		return sandbox.Exit{}, err
	}
	defer box.Close()
	// The guard is made while the namespaces are.
	guard, err := newRunGuard(o)
	if err != nil {
		return sandbox.Exit{}, err
	}
	listeners, err := box.Listeners()
	if err == nil {
		err = guard.serve(listeners)
	}
	var exit sandbox.Exit
	if err == nil {
		exit, err = box.Run()
	}
	guard.close()
	if err != nil {
		return exit, err
	}

	if !o.quiet {
		guard.record.printSummary(os.Stderr, guard.openByDefault)
	}
	if guard.learnFile != nil {
		added, err := guard.record.appendRules(guard.learnFile)
		if err != nil {
			return exit, fmt.Errorf("-learn: %w", err)
		}
		if !o.quiet {
			printLearned(os.Stderr, added, o.learn)
		}
	}
	if o.failOnBlock && exit.Code == 0 && guard.record.anyBlocked() {
		exit.Code = 1
	}
	return exit, nil
}
