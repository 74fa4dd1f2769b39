package main

import (
	"os"
	"strconv"
	"strings"

	"github.com/dnsguard/dnsguard/client"
)

// capability is a name and its bit, from capabilities(7).
type capability struct {
	name string
	bit  uint
}

// dangerous lists the capabilities that get this process past a fence with this status.
func dangerous(fence client.Status) []capability {
	all := []capability{
		{"SETUID", 7},     // becomes the exempt user
		{"NET_ADMIN", 12}, // removes the table
		{"NET_RAW", 13},   // sends packets beneath it
		{"SYS_ADMIN", 21}, // enters another network namespace
	}
	if fence.ExemptGID != 0 && isUser(fence.ExemptUID) {
		all[0] = capability{"SETGID", 6} // takes the exempt group
	}
	return all
}

func checkCapabilities(fence client.Status) finding {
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
	held, reachable := namesIn(status["CapPrm"], dangerous(fence)), namesIn(status["CapBnd"], dangerous(fence))
	switch {
	case held != "" && fence.Fenced:
		return finding{levelFail, check, "this process can defeat the fence with " + held, fix}
	case held != "":
		return finding{levelWarn, check, "this process could defeat a fence with " + held, fix}
	case reachable != "" && status["NoNewPrivs"] != "1":
		return finding{levelWarn, check, "a setuid program such as sudo could give this process " + reachable, fix}
	case fence.ExemptGID != 0 && isUser(fence.ExemptUID) && status["NoNewPrivs"] != "1":
		return finding{levelWarn, check, "a setgid program could give this process the group that the fence exempts", fix}
	default:
		return finding{levelOK, check, "none that defeats a fence", ""}
	}
}

// namesIn names those of some capabilities that are in a hexadecimal set.
func namesIn(set string, some []capability) string {
	bits, _ := strconv.ParseUint(set, 16, 64)
	var names []string
	for _, c := range some {
		if bits&(1<<c.bit) != 0 {
			names = append(names, c.name)
		}
	}
	return strings.Join(names, ", ")
}
