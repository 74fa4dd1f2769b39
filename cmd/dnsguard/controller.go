package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/coredns/caddy"
	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dnsguard/dnsguard/internal/kube/controller"
)

const controllerUsage = `Usage: dnsguard controller -conf FILE -network FILE -name NAME -namespace NAMESPACE

Runs in a cluster, beside the guards; the Helm chart starts it. It writes the status
of each EgressPolicy, and the NetworkPolicies of each namespace that a profile takes.
Of several, one leads. Guards work while none runs.
`

func controllerCommand(args []string) int {
	var o controller.Options
	flags := flag.NewFlagSet("controller", flag.ContinueOnError)
	conf := flags.String("conf", caddy.DefaultConfigFile, "the guards' Corefile")
	network := flags.String("network", "network.yaml", "each profile's routes, as the chart renders them")
	flags.StringVar(&o.Name, "name", "dnsguard", "the name of the guards' Deployment")
	flags.StringVar(&o.Namespace, "namespace", "dnsguard", "the namespace of the guards' Deployment")
	flags.StringVar(&o.MetricsAddress, "metrics", "0", "where to serve /metrics, or 0 for nowhere")
	flags.StringVar(&o.HealthAddress, "health", "0", "where to serve /healthz, or 0 for nowhere")
	operands, code, ok := parseFlags(flags, controllerUsage, args)
	if !ok {
		return code
	} else if len(operands) > 0 {
		return fail(exitUsage, fmt.Errorf("controller takes only flags, not %q", operands[0]))
	}
	if err := runController(*conf, *network, o); err != nil {
		return fail(1, err)
	}
	return 0
}

func runController(conf, network string, o controller.Options) error {
	cluster, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return errors.New("the controller runs only in a pod: install the Helm chart, which starts it")
	} else if err != nil {
		return err
	}
	corefile, err := readCorefile(conf)
	if err != nil {
		return err
	}
	ch, err := loadChain(corefile)
	if err != nil {
		return err
	}
	if len(ch.guards.Blocks) != 1 {
		return fmt.Errorf("%s has %d guards, and the controller serves exactly one", conf, len(ch.guards.Blocks))
	}
	o.Config = ch.guards.Blocks[0].Config

	routes, err := os.ReadFile(network)
	if err != nil {
		return err
	}
	if o.Network, err = controller.ParseNetwork(routes); err != nil {
		return fmt.Errorf("%s: %w", network, err)
	}

	o.Logger = logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	log.SetLogger(o.Logger)
	klog.SetLogger(o.Logger)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	return controller.Run(ctx, cluster, o)
}
