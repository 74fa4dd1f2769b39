package main

import (
	"cmp"
	"flag"
	"fmt"
	golog "log"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/dnsguard/dnsguard/internal/version"
)

func serve(args []string) int {
	flags := flag.NewFlagSet("dnsguard", flag.ContinueOnError)
	conf := flags.String("conf", "", "the Corefile to load")
	logFormat := flags.String("log-format", "text", "the format of CoreDNS's own log lines: text or json")
	quiet := flags.Bool("quiet", false, "print nothing at the start")
	showVersion := flags.Bool("version", false, "print the version")
	showPlugins := flags.Bool("plugins", false, "list the plugins, in the order in which a query meets them")
	pidFile := flags.String("pidfile", "", "write the process ID to this file")
	drain := flags.Duration("drain", 0, "at an exit, how long proxied connections may take to finish")
	var port string
	flags.StringVar(&port, "dns.port", "", "the port of server blocks that name none (default 53, or 1053 with no Corefile)")
	flags.StringVar(&port, "p", "", "the same as -dns.port")
	operands, code, ok := parseFlags(flags, usage, args)
	switch {
	case !ok:
		return code
	case len(operands) > 0:
		return fail(exitUsage, fmt.Errorf("%q is not a command: see dnsguard -h", operands[0]))
	case *showVersion:
		fmt.Printf("dnsguard %s (CoreDNS %s, %s, %s/%s)\n", version.Version, coremain.CoreVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return 0
	case *showPlugins:
		fmt.Println(strings.Join(dnsserver.Directives, "\n"))
		return 0
	}

	golog.SetFlags(0)
	if err := clog.Configure(*logFormat, os.Stdout); err != nil {
		return fail(exitUsage, err)
	}
	dnsserver.Port = cmp.Or(port, dnsserver.DefaultPort)

	// Signals that come during a reload wait in these. One reload then serves any number of SIGUSR1.
	reload, exit := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGUSR1)
	signal.Notify(exit, syscall.SIGTERM, syscall.SIGINT)
	// With SIGPIPE ignored, an output whose reader has gone costs audit lines, which are counted, and not the resolver.
	signal.Ignore(syscall.SIGHUP, syscall.SIGUSR2, syscall.SIGPIPE)

	paceCollector()
	s := newServer(corefileLoader(*conf, cmp.Or(port, "1053")))
	s.drain = *drain
	if err := s.load(); err != nil {
		return fail(1, err)
	}
	if *pidFile != "" {
		if err := os.WriteFile(*pidFile, fmt.Appendln(nil, os.Getpid()), 0o644); err != nil {
			clog.Errorf("Could not write pidfile: %v", err)
		}
		defer os.Remove(*pidFile)
	}
	if !*quiet {
		clog.Infof("dnsguard is ready on %s (version %s)", s.sockets, version.Version)
	}
	if err := s.run(reload, exit); err != nil {
		return fail(1, err)
	}
	return 0
}
