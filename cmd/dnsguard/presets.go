package main

import (
	"flag"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/dnsguard/dnsguard/internal/presets"
)

const presetsUsage = `Usage: dnsguard presets [NAME...]

Lists the built-in presets, for which @NAME stands in an allow rule. With a name it
prints that preset as a list file, with what each host is for and where that is documented.
`

func presetsCommand(args []string) int {
	names, code, ok := parseFlags(flag.NewFlagSet("presets", flag.ContinueOnError), presetsUsage, args)
	if !ok {
		return code
	}
	for _, name := range names {
		preset, err := presets.Get(name)
		if err != nil {
			return fail(exitUsage, err)
		}
		fmt.Print(preset.Text)
	}
	if len(names) > 0 {
		return 0
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	for i, preset := range presets.All() {
		if i > 0 {
			fmt.Fprintln(table)
		}
		fmt.Fprintf(table, "%s%s\t%s\n", presets.Prefix, preset.Name, preset.Title)
		fmt.Fprintf(table, "  accepts uploads\t%s\n", preset.Uploads)
		for _, rule := range preset.Rules {
			fmt.Fprintf(table, "  allows\t%s\n", rule)
		}
	}
	return 0
}
