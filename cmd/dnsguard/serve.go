package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	golog "log"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/dnsguard/dnsguard/internal/version"
	"github.com/dnsguard/dnsguard/plugin/guard"
)

func serve(args []string) int {
	flags := flag.NewFlagSet("dnsguard", flag.ContinueOnError)
	conf := flags.String("conf", "", "the Corefile to load")
	logFormat := flags.String("log-format", "text", "the format of CoreDNS's own log lines: text or json")
	quiet := flags.Bool("quiet", false, "print nothing at the start")
	showVersion := flags.Bool("version", false, "print the version")
	showPlugins := flags.Bool("plugins", false, "list the plugins, in the order in which a query meets them")
	flags.StringVar(&caddy.PidFile, "pidfile", "", "write the process ID to this file")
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

	// The collector runs each time the heap has doubled, which a small heap does hundreds of
	// times a second under load. This is never touched, so it is headroom and not memory in use.
	headroom := make([]byte, 16<<20)
	defer runtime.KeepAlive(headroom)

	golog.SetFlags(0)
	if err := clog.Configure(*logFormat, os.Stdout); err != nil {
		return fail(exitUsage, err)
	}
	dnsserver.Port, dnsserver.Quiet = cmp.Or(port, dnsserver.DefaultPort), true
	caddy.SetDefaultCaddyfileLoader("dnsguard", corefileLoader(*conf, cmp.Or(port, "1053")))

	// CoreDNS's own signal handling drops the reload plugin's hook on SIGUSR1, and stops forward before health's lameduck.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	// With SIGPIPE ignored, an output whose reader has gone costs audit lines, which are counted, and not the resolver.
	signal.Ignore(syscall.SIGHUP, syscall.SIGUSR2, syscall.SIGPIPE)

	corefile, err := caddy.LoadCaddyfile(serverType)
	if err != nil {
		return fail(1, err)
	}
	instance, err := caddy.Start(corefile)
	if err != nil {
		return fail(1, err)
	}
	warnIfUnguarded()
	if !*quiet {
		clog.Infof("dnsguard is ready on %s (version %s)", addresses(instance), version.Version)
	}
	for <-signals == syscall.SIGUSR1 {
		if err := reload(); err != nil {
			clog.Errorf("SIGUSR1: keeping the old policy: %v", err)
		}
		warnIfUnguarded()
	}
	if err := shutDown(); err != nil {
		return fail(1, err)
	}
	return 0
}

func warnIfUnguarded() {
	if !guard.Running() {
		clog.Warning(`The Corefile has no guard, so nothing is judged: add the line "guard" to its server block`)
	}
}

func addresses(instance *caddy.Instance) string {
	var addrs []string
	for _, server := range instance.Servers() {
		addrs = append(addrs, cmp.Or(server.Addr(), server.LocalAddr()).String())
	}
	slices.Sort(addrs)
	return strings.Join(slices.Compact(addrs), ", ")
}

func reload() error {
	instances := caddy.Instances()
	if len(instances) != 1 {
		return errors.New("another reload is under way")
	}
	corefile, err := caddy.LoadCaddyfile(serverType)
	if err == nil {
		_, err = instances[0].Restart(corefile)
	}
	return err
}

// shutDown runs the final steps first, so that all plugins still work during health's lameduck.
func shutDown() (err error) {
	clog.Info("Shutting down")
	for _, instance := range caddy.Instances() {
		for _, step := range slices.Concat(instance.OnFinalShutdown, instance.OnShutdown) {
			err = errors.Join(err, step())
		}
	}
	for _, step := range caddy.OnProcessExit {
		step()
	}
	return err
}
