//go:build linux

// Bench measures dnsguard beside Unbound, dnsmasq, Knot Resolver, stock CoreDNS
// and a bare socket loop, in a network namespace of its own. Run it from the
// checkout; "go run ./test/bench -h" lists its modes and flags.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const usage = `usage: go run ./test/bench [MODE] [FLAGS]

  speed       queries a second, latency, CPU and memory beside the peers (the default)
  busy        latency while busy hosts expire, with upstream 20 ms away
  lists       time until serving and peak memory with a large deny list
  kubernetes  cached answers, memory and the time for an edit, with 5,000 pods on a real API server
  overload    a flood of distinct names, with upstream silent and the audit pipe unread
  soak        mixed load, reloads and list edits; memory, goroutines and descriptors

Results go to standard output as Markdown, progress to standard error.
"go run ./test/bench MODE -h" lists the flags of a mode. Those of %s:

`

// A mode declares its flags and returns what to run once they are parsed.
type mode func(*flag.FlagSet) func(*lab) error

var modes = map[string]mode{"speed": speedMode, "busy": busyMode, "lists": listsMode, "overload": overloadMode, "soak": soakMode, "kubernetes": kubernetesMode}

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal("bench: ", err)
	}
}

func run(args []string) error {
	if os.Getenv(bareEnv) != "" {
		return serveBare()
	}
	name := "speed"
	if len(args) > 0 && modes[args[0]] != nil {
		name, args = args[0], args[1:]
	}
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.Usage = func() {
		fmt.Fprintf(flags.Output(), usage, name)
		flags.PrintDefaults()
	}
	binaries := map[*server]*string{
		dnsguard: flags.String("dnsguard", "", "a prebuilt dnsguard `binary` (default: build ./cmd/dnsguard)"),
		coredns:  flags.String("coredns", "", "a prebuilt `binary` of ./test/bench/stock (default: build it)"),
		baseline: flags.String("baseline", "", "another dnsguard `binary` for the speed mode to compare, such as the last release"),
	}
	measure := modes[name](flags)
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 {
		return fmt.Errorf("unknown mode %q; see -h", flags.Arg(0))
	}
	if !inLab() {
		return enterLab(binaries)
	}
	l, err := newLab()
	if err != nil {
		return err
	}
	return measure(l)
}

// choose declares a flag that picks among all by name. By default all are picked.
func choose[T fmt.Stringer](flags *flag.FlagSet, name string, all []T) *[]T {
	var names []string
	for _, item := range all {
		names = append(names, item.String())
	}
	picked := all
	flags.Func(name, "a comma-separated `list` out of "+strings.Join(names, ","), func(list string) error {
		picked = nil
		for word := range strings.SplitSeq(list, ",") {
			i := slices.Index(names, word)
			if i < 0 {
				return fmt.Errorf("%q is not one of them", word)
			}
			picked = append(picked, all[i])
		}
		return nil
	})
	return &picked
}

// count declares a flag for a whole number above zero.
func count(flags *flag.FlagSet, name string, value int, usage string) *int {
	flags.Func(name, fmt.Sprintf("the `number` of %s (default %d)", usage, value), func(s string) (err error) {
		if value, err = strconv.Atoi(s); err != nil || value < 1 {
			return errors.New("not a whole number above zero")
		}
		return nil
	})
	return &value
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
