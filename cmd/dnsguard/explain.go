package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/coredns/caddy"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const explainUsage = `Usage: dnsguard explain -conf FILE [-profile NAME | -pod NAMESPACE/NAME] HOST[:PORT]

Decides as the server would, through the Corefile's own upstream, and shows the
rule, the records and what would allow the host. It binds nothing and writes no
audit line. Exit 0: allowed. Exit 1: denied, for any profile shown. Exit 2: no verdict.
`

// clusterTimeout bounds the few small requests that explain makes of an API server.
const clusterTimeout = 15 * time.Second

// row is one line of an explanation. One with no text is left out.
type row struct{ label, text string }

func explain(args []string) int {
	flags := flag.NewFlagSet("explain", flag.ContinueOnError)
	conf := flags.String("conf", caddy.DefaultConfigFile, "the Corefile")
	profile := flags.String("profile", "", "the profile that asks (default: each in turn)")
	pod := flags.String("pod", "", "the pod that asks, as NAMESPACE/NAME; its EgressPolicies count too")
	operands, code, ok := parseFlags(flags, explainUsage, args)
	switch {
	case !ok:
		return code
	case len(operands) != 1:
		return fail(exitUsage, errors.New("name one host: dnsguard explain -conf FILE HOST[:PORT]"))
	case *pod != "" && *profile != "":
		return fail(exitUsage, errors.New("a pod has its own profile: give -pod or -profile, not both"))
	}
	target, err := verdict.ParseTarget(operands[0])
	if u, notURL := url.Parse(operands[0]); notURL == nil && u.Host != "" {
		err = fmt.Errorf("name only the host, as in: dnsguard explain -conf %s %q", *conf, u.Host)
	}
	if err != nil {
		return fail(exitUsage, err)
	}
	if code, err = explainTarget(*conf, *profile, *pod, target); err != nil {
		return fail(exitUsage, err)
	}
	return code
}

func explainTarget(conf, profile, pod string, target verdict.Target) (code int, err error) {
	in, err := inspect(conf, true)
	if err != nil {
		return 0, err
	}
	x, err := in.explainer(target)
	if err != nil {
		return 0, err
	}
	cluster, err := in.clusterOf(x.engine.Settings())
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), clusterTimeout)
	defer cancel()
	if pod != "" {
		return x.explainPod(ctx, cluster, pod, target)
	}
	clients, err := x.profiles(profile)
	if err != nil {
		return 0, err
	}
	target, expansion := cluster.expand(ctx, target, "")
	for i, who := range clients {
		if i > 0 {
			fmt.Println()
		}
		e := x.explain(who, target)
		printRows(os.Stdout, slices.Concat(expansion, e.rows(), advise(e)))
		code = max(code, e.exitCode())
	}
	return code, nil
}

func printRows(out io.Writer, rows []row) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for _, r := range rows {
		if r.text != "" {
			fmt.Fprintf(table, "%s\t%s\n", r.label, r.text)
		}
	}
}

// rows returns the verdict and what it rests on.
func (e *explanation) rows() []row {
	v := &e.verdict
	rows := []row{
		{"host", e.target.String()}, {"profile", v.Profile}, {"verdict", v.Outcome.String()},
		{"reason", string(v.Reason)}, {"rule", v.Rule.String()}, {"ports", v.Ports.String()},
	}
	if v.Entry != nil {
		for _, chain := range [][]string{v.Entry.Chain(cache.IPv4), v.Entry.Chain(cache.IPv6)} {
			// Upstream chose these names, but the DNS library has escaped every odd byte.
			if r := (row{"cname", v.Host + " -> " + strings.Join(chain, " -> ")}); len(chain) > 0 && !slices.Contains(rows, r) {
				rows = append(rows, r)
			}
		}
		for _, addr := range v.Entry.Seen {
			rows = append(rows, row{"address", addr.String() + "\t" + e.classOf(addr)})
		}
	}
	return append(rows, row{"gateway", e.gatewayText()}, row{"via", e.viaText()})
}

// screen judges one of the addresses that the target resolved to.
func (e *explanation) screen(addr netip.Addr) (s policy.Screening) {
	e.profile.ScreenAnswer(e.target.Host, e.verdict.Entry != nil && len(e.verdict.Entry.Aliases()) > 0, addr, &s)
	return s
}

func (e *explanation) classOf(addr netip.Addr) string {
	s := e.screen(addr)
	class := "public"
	if s.Range != nil {
		class = s.Range.Name + " (" + s.Range.Source + ")"
		if s.Form != addr {
			class = "holds " + s.Form.String() + ", " + class
		}
	}
	switch {
	case s.Reason != "":
		return class + ", withheld by " + s.Rule.String()
	case s.Range != nil:
		return class + ", allowed by " + s.Rule.String()
	default:
		return class
	}
}

func (e *explanation) gatewayText() string {
	gateway := e.settings.Config.Gateway
	switch {
	case gateway == nil || e.verdict.Denied() || e.target.Addr.IsValid():
		return ""
	case e.gateway == nil && e.profile.Direct:
		return "not used, since the profile is direct"
	case e.gateway == nil:
		return "not used, since the host is an internal one"
	}
	var addrs []string
	for _, addr := range gateway.Addrs {
		addrs = append(addrs, addr.String())
	}
	told := "the client is told " + strings.Join(addrs, " and ")
	switch {
	case e.gateway.Reason == verdict.ConnectionBlocked:
		return fmt.Sprintf("%s, where nothing listens on port %d", told, e.target.Port)
	case e.gateway.Denied():
		return told + ", where the connection is refused as " + string(e.gateway.Reason)
	default:
		return told
	}
}

func (e *explanation) viaText() string {
	switch via := e.settings.Config.Via; {
	case e.via == nil:
		return ""
	case e.via.Denied():
		return e.via.Hint
	case e.leftToVia():
		return "upstream cannot resolve the host, so a connection goes to " + via.String() + " with no address screened"
	case e.via.Via == nil:
		return "not used, since the host is an internal one or in NO_PROXY"
	default:
		return "connections go through " + via.String() + ", which resolves the host again"
	}
}
