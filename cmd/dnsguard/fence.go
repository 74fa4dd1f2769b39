package main

import (
	"errors"
	"flag"
	"fmt"
	"slices"

	"github.com/dnsguard/dnsguard/internal/fence"
)

const fenceUsage = `Usage: dnsguard fence remove

Takes away the fence that a guard left in this network namespace, which opens it
again. It needs NET_ADMIN, and touches no other nftables table. Exit 0: there is
no fence now. Exit 1: it could not be removed.
`

// checkNotFenced refuses to go on where a fence would redirect this process's queries
// to the live guard, which would judge and audit them in place of upstream.
func checkNotFenced() error {
	if exempt, confining := fence.Confining(); confining {
		return fmt.Errorf("this process is behind a fence, so it cannot reach upstream: run it as %v, as in the guard's own container, "+
			"or ask the live guard with guardcheck", exempt)
	}
	return nil
}

func fenceCommand(args []string) int {
	operands, code, ok := parseFlags(flag.NewFlagSet("fence", flag.ContinueOnError), fenceUsage, args)
	if !ok {
		return code
	} else if !slices.Equal(operands, []string{"remove"}) {
		return fail(exitUsage, errors.New("write it as: dnsguard fence remove"))
	}
	switch found, err := fence.RemoveLeftover(); {
	case errors.Is(err, fence.ErrHeld):
		return fail(1, fmt.Errorf(`%w, and would put it back: stop that guard first, or reload it without "fence"`, err))
	case err != nil:
		return fail(1, err)
	case found:
		fmt.Println("removed the table inet", fence.TableName)
	default:
		fmt.Println("there is no fence in this network namespace")
	}
	return 0
}
