// Command dnsguard is CoreDNS with the guard plugin, and the operator's subcommands.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
)

// commands are the subcommands. Each returns the exit code.
var commands = map[string]func(args []string) int{
	"validate":   validate,
	"explain":    explain,
	"presets":    presetsCommand,
	"run":        runCommand,
	"allow":      allowCommand,
	"watch":      watchCommand,
	"fence":      fenceCommand,
	"audit":      runAudit,
	"controller": controllerCommand,
}

const usage = `dnsguard is the DNS resolver for pods that run AI agents. It decides which names a
pod may ask and which addresses it may be told, and records each decision.

Usage:
  dnsguard [-conf FILE] [flags]                            serve
  dnsguard run [-allow RULE]... -- COMMAND...              confine one command's network, with no root
  dnsguard allow [-id ID] RULE...                          add rules to a running sandbox
  dnsguard watch [-id ID]                                  follow its decisions
  dnsguard validate -conf FILE                             check a Corefile and name its dead rules
  dnsguard explain -conf FILE HOST[:PORT]                  show why a host is allowed or denied
  dnsguard presets [NAME]                                  show the built-in lists, such as @github
  dnsguard audit report|tail|suggest|verify [FILE...]      read audit lines
  dnsguard controller                                      in a cluster: write NetworkPolicies and status
  dnsguard fence remove                                    take the fence's nftables table away

Without -conf it reads ./Corefile. If there is none, it serves a bare guard on
127.0.0.1:1053 and forwards to the system's resolver.
`

const exitUsage = 2

func main() {
	if len(os.Args) > 1 && commands[os.Args[1]] != nil {
		os.Exit(commands[os.Args[1]](os.Args[2:]))
	}
	os.Exit(serve(os.Args[1:]))
}

// parseFlags parses args, in which flags may also follow the operands, and
// returns the operands. If it reports false, the command ends with the code.
func parseFlags(flags *flag.FlagSet, usage string, args []string) (operands []string, code int, ok bool) {
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage, "\nFlags:\n")
		flags.PrintDefaults()
	}
	for {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			return nil, 0, false
		} else if err != nil {
			return nil, exitUsage, false
		} else if flags.NArg() == 0 {
			return operands, 0, true
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
}

// fail prints an error and returns code.
func fail(code int, err error) int {
	fmt.Fprintln(os.Stderr, "dnsguard:", err)
	return code
}
