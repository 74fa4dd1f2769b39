package main

import (
	"os"
	"strconv"
	"strings"
)

// dangerous lists the capabilities that get a process past the fence, with their bits from capabilities(7).
var dangerous = []struct {
	name string
	bit  uint
}{
	{"SETUID", 7},     // becomes the exempt user
	{"NET_ADMIN", 12}, // removes the table
	{"NET_RAW", 13},   // sends packets beneath it
	{"SYS_ADMIN", 21}, // enters another network namespace
}

func checkCapabilities(fenced bool) finding {
	const (
		check = "capabilities"
		fix   = "drop them and forbid new privileges (in Kubernetes: capabilities.drop [ALL] and allowPrivilegeEscalation false)"
	)
	text, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return finding{levelWarn, check, "cannot read them: " + err.Error(), "run this on Linux, with /proc mounted"}
	}
	status := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, ":")
		status[key] = strings.TrimSpace(value)
	}
	held, reachable := dangerousIn(status["CapPrm"]), dangerousIn(status["CapBnd"])
	switch {
	case held != "" && fenced:
		return finding{levelFail, check, "this process can defeat the fence with " + held, fix}
	case held != "":
		return finding{levelWarn, check, "this process could defeat a fence with " + held, fix}
	case reachable != "" && status["NoNewPrivs"] != "1":
		return finding{levelWarn, check, "a setuid program such as sudo could give this process " + reachable, fix}
	default:
		return finding{levelOK, check, "none that defeats a fence", ""}
	}
}

// dangerousIn names the dangerous capabilities in a hexadecimal set.
func dangerousIn(set string) string {
	bits, _ := strconv.ParseUint(set, 16, 64)
	var names []string
	for _, c := range dangerous {
		if bits&(1<<c.bit) != 0 {
			names = append(names, c.name)
		}
	}
	return strings.Join(names, ", ")
}
