package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/dnsguard/dnsguard/internal/auditlog/tail"
	"github.com/dnsguard/dnsguard/internal/control"
)

const watchUsage = `Usage: dnsguard watch [-id ID]

Prints the decisions of your running "dnsguard run" as they come, after its latest refusals.
On a terminal, each host that a plain allow rule would open gets a key that allows it, and q quits.
`

// offerKeys are given out in turn. None is given twice, so the command cannot change what a key means while you reach for it.
const offerKeys = "123456789abcdefghijklmnoprstuvwxyzABCDEFGHIJKLMNOPRSTUVWXYZ"

// The bytes of Ctrl-C and Ctrl-D on a raw terminal.
const (
	keyInterrupt = 0x03
	keyEnd       = 0x04
)

// watcher prints a sandbox's events.
type watcher struct {
	box         control.Sandbox
	interactive bool // the terminal is raw, and keys are read from it
	colour      bool
	offers      []string // by the place of their key in offerKeys
}

func watchCommand(args []string) int {
	flags := flag.NewFlagSet("watch", flag.ContinueOnError)
	id := flags.Int("id", 0, idHelp)
	operands, code, ok := parseFlags(flags, watchUsage, args)
	if !ok {
		return code
	}
	if len(operands) > 0 {
		return fail(exitUsage, errors.New("name the sandbox with -id: dnsguard watch -id "+operands[0]))
	}
	box, err := findSandbox(*id)
	if err == nil {
		err = watchSandbox(box)
	}
	if err != nil {
		return fail(1, err)
	}
	return 0
}

func watchSandbox(box control.Sandbox) error {
	all, err := box.Watch()
	if err != nil {
		return err
	}
	events := make(chan control.Event)
	go func() {
		defer close(events)
		for event := range all {
			events <- event
		}
	}()
	w := &watcher{box: box, interactive: term.IsTerminal(syscall.Stdout) && term.IsTerminal(syscall.Stdin), colour: wantsColour()}
	keys, ending := make(chan byte), make(chan os.Signal, 1)
	if w.interactive {
		signal.Notify(ending, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
		cooked, err := term.MakeRaw(syscall.Stdin)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(syscall.Stdin, cooked) }()
		go readKeys(keys)
		w.print(fmt.Sprintf("Watching sandbox %d. Press the key in [brackets] to allow a host, or q to quit.", box.ID))
	} else {
		fmt.Fprintf(os.Stderr, "Watching sandbox %d.\n", box.ID)
	}
	for {
		select {
		case event, ok := <-events:
			if !ok {
				return nil
			}
			w.show(event)
		case key, ok := <-keys:
			if !ok || key == 'q' || key == keyInterrupt || key == keyEnd {
				return nil
			}
			w.press(key)
		case <-ending:
			return nil
		}
	}
}

// wantsColour reports whether standard output may be coloured.
func wantsColour() bool {
	return term.IsTerminal(syscall.Stdout) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// readKeys passes on single presses only. An arrow key or a paste arrives as several bytes, some of which are offerKeys.
func readKeys(keys chan<- byte) {
	defer close(keys)
	typed := make([]byte, 4096)
	for {
		n, err := os.Stdin.Read(typed)
		if err != nil {
			return
		}
		if n == 1 {
			keys <- typed[0]
		}
	}
}

func (w *watcher) print(line string) {
	if w.interactive {
		line += "\r"
	}
	fmt.Println(line)
}

func (w *watcher) show(event control.Event) {
	if event.Missed > 0 {
		w.print(fmt.Sprintf("(%d decisions came too fast to show)", event.Missed))
	}
	line := tail.Line(&event.Decision, event.At, w.colour)
	if event.Offer != "" && w.interactive {
		line += "  " + w.offer(event.Offer)
	}
	w.print(line)
}

// offer says how to add a rule.
func (w *watcher) offer(rule string) string {
	if !slices.Contains(w.offers, rule) && len(w.offers) < len(offerKeys) {
		w.offers = append(w.offers, rule)
	}
	if i := slices.Index(w.offers, rule); i >= 0 {
		return fmt.Sprintf("[%c] allow %s", offerKeys[i], rule)
	}
	return "(no key is left: dnsguard allow " + rule + ")"
}

func (w *watcher) press(key byte) {
	i := strings.IndexByte(offerKeys, key)
	if i < 0 || i >= len(w.offers) {
		return
	}
	if err := w.box.Allow(w.offers[i]); err != nil {
		w.print("dnsguard: " + err.Error())
		return
	}
	w.print("Allowed " + w.offers[i] + " until the sandbox ends.")
}
