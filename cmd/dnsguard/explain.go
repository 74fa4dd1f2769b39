package main

import (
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

	"github.com/coredns/caddy"

	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

const explainUsage = `Usage: dnsguard explain -conf FILE [-profile NAME] HOST[:PORT]

Decides as the server would, through the Corefile's own upstream, and shows the
rule, the records and what would allow the host. It binds nothing and writes no
audit line. Exit 0: allowed. Exit 1: denied, for any profile shown. Exit 2: no verdict.
`

func explain(args []string) int {
	flags := flag.NewFlagSet("explain", flag.ContinueOnError)
	conf := flags.String("conf", caddy.DefaultConfigFile, "the Corefile")
	profile := flags.String("profile", "", "the profile that asks (default: each in turn)")
	operands, code, ok := parseFlags(flags, explainUsage, args)
	if !ok {
		return code
	} else if len(operands) != 1 {
		return fail(exitUsage, errors.New("name one host: dnsguard explain -conf FILE HOST[:PORT]"))
	}
	target, err := verdict.ParseTarget(operands[0])
	if u, notURL := url.Parse(operands[0]); notURL == nil && u.Host != "" {
		err = fmt.Errorf("name only the host, as in: dnsguard explain -conf %s %q", *conf, u.Host)
	}
	if err != nil {
		return fail(exitUsage, err)
	}
	inspection, err := inspect(*conf, true)
	if err != nil {
		return fail(exitUsage, err)
	}
	explanations, err := inspection.Explain(*profile, target)
	if err != nil {
		return fail(exitUsage, err)
	}
	for i, e := range explanations {
		if i > 0 {
			fmt.Println()
		}
		printExplanation(os.Stdout, target, e)
		if e.Verdict.Reason.Transient() {
			code = exitUsage
		} else if e.Verdict.Denied() {
			code = max(code, 1)
		}
	}
	return code
}

func printExplanation(out io.Writer, target verdict.Target, e *explanation) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer table.Flush()
	row := func(label, text string) {
		if text != "" {
			fmt.Fprintf(table, "%s\t%s\n", label, text)
		}
	}
	v := &e.Verdict
	row("host", target.String())
	row("profile", v.Profile)
	row("verdict", v.Outcome.String())
	row("reason", string(v.Reason))
	row("rule", v.Rule.String())
	row("ports", v.Ports.String())
	if v.Entry != nil {
		var chains []string
		for _, chain := range [][]string{v.Entry.Chain(cache.IPv4), v.Entry.Chain(cache.IPv6)} {
			// Upstream chose these names, but the DNS library has escaped every odd byte.
			if len(chain) > 0 {
				chains = append(chains, v.Host+" -> "+strings.Join(chain, " -> "))
			}
		}
		for _, chain := range slices.Compact(chains) {
			row("cname", chain)
		}
		for _, addr := range v.Entry.Seen {
			row("address", addr.String()+"\t"+classOf(e.Profile, target.Host, addr))
		}
	}
	for _, a := range advise(target, e) {
		row(a.label, a.text)
	}
}

func classOf(profile *policy.Profile, host verdict.Host, addr netip.Addr) string {
	var s policy.Screening
	profile.Screen(host, addr, &s)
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
