package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/auditlog"
	"github.com/dnsguard/dnsguard/internal/control"
)

const allowUsage = `Usage: dnsguard allow [-id ID] RULE...

Adds rules to your running "dnsguard run", until it ends. A rule is a name, NAME:PORTS or
@preset. With several sandboxes, or with no rule, it lists them.
`

const idHelp = "the `ID` of the sandbox, which is its process ID; needed if you run several"

func allowCommand(args []string) int {
	flags := flag.NewFlagSet("allow", flag.ContinueOnError)
	id := flags.Int("id", 0, idHelp)
	rules, code, ok := parseFlags(flags, allowUsage, args)
	if !ok {
		return code
	}
	if len(rules) == 0 {
		running, _ := control.List()
		return fail(exitUsage, errors.New("name a rule: dnsguard allow [-id ID] RULE..."+listSandboxes(running)))
	}
	box, err := findSandbox(*id)
	if err == nil {
		err = box.Allow(rules...)
	}
	if err != nil {
		return fail(1, err)
	}
	fmt.Printf("sandbox %d now allows %s\n", box.ID, strings.Join(rules, " "))
	return 0
}

// findSandbox returns the sandbox with this ID or, for 0, the only one.
func findSandbox(id int) (control.Sandbox, error) {
	running, err := control.List()
	at := slices.IndexFunc(running, func(s control.Sandbox) bool { return s.ID == id })
	switch {
	case err != nil:
	case at >= 0:
		return running[at], nil
	case len(running) == 0:
		err = errors.New(`you have no "dnsguard run" that can be reached from here; from inside a sandbox, none can`)
	case id != 0:
		err = fmt.Errorf("you have no sandbox %d%s", id, listSandboxes(running))
	case len(running) > 1:
		err = errors.New("you have several sandboxes: choose one with -id" + listSandboxes(running))
	default:
		return running[0], nil
	}
	return control.Sandbox{}, err
}

// listSandboxes returns a line for each, to follow a message.
func listSandboxes(running []control.Sandbox) string {
	var text strings.Builder
	for _, box := range running {
		command := box.Args[slices.Index(box.Args, "--")+1:]
		fmt.Fprintf(&text, "\n  -id %-8d %s", box.ID, auditlog.Keep(strings.Join(command, " ")))
	}
	return text.String()
}
