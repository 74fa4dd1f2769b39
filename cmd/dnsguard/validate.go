package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	"github.com/coredns/caddy"
	"github.com/dustin/go-humanize/english"

	"github.com/dnsguard/dnsguard/internal/policy"
)

const validateUsage = `Usage: dnsguard validate -conf FILE

Loads a Corefile and its lists as a start would, but binds nothing. It names dead
rules, and wildcards under which anyone can get a name. Exit 0: it would load,
perhaps with warnings. Exit 1: it would not.
`

// maxWarnings keeps a generated list from burying the terminal.
const maxWarnings = 1000

func validate(args []string) int {
	flags := flag.NewFlagSet("validate", flag.ContinueOnError)
	conf := flags.String("conf", caddy.DefaultConfigFile, "the Corefile to check")
	operands, code, ok := parseFlags(flags, validateUsage, args)
	if !ok {
		return code
	} else if len(operands) > 0 {
		return fail(exitUsage, errors.New("name the Corefile with -conf: dnsguard validate -conf "+operands[0]))
	}
	inspection, err := inspect(*conf, false)
	if err != nil {
		return fail(1, err)
	}
	// Server blocks may share a list, whose rules and warnings count once.
	rules := policy.CountRules(inspection.plan.Policies...)
	warnings := inspection.Lint()
	seen := map[policy.Warning]bool{}
	warnings = slices.DeleteFunc(warnings, func(w policy.Warning) bool {
		repeated := seen[w]
		seen[w] = true
		return repeated
	})
	for _, w := range warnings[:min(len(warnings), maxWarnings)] {
		fmt.Println(w)
	}
	fmt.Printf("%s is valid: %s, %s\n", *conf, english.Plural(rules, "rule", ""), english.Plural(len(warnings), "warning", ""))
	return 0
}
