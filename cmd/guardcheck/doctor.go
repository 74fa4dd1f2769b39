package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/client"
)

type level string

const (
	levelOK   level = "ok"
	levelWarn level = "warn"
	levelFail level = "fail"
)

type finding struct {
	Level  level  `json:"level"`
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

func (f finding) String() string {
	line := fmt.Sprintf("%-4s %s: %s", f.Level, f.Check, f.Detail)
	if f.Fix != "" {
		line += "\n     fix: " + f.Fix
	}
	return line
}

// probe is what one configured server said about itself.
type probe struct {
	server string
	status client.Status
	err    error
}

// doctor tells whether this pod is protected. It sends packets only to the configured servers.
func doctor(ctx context.Context) exitCode {
	var findings []finding
	var guards []probe
	examine := func(check, server, fix string) {
		p := probeServer(ctx, server)
		findings = append(findings, p.finding(check, fix))
		if p.err == nil {
			guards = append(guards, p)
		}
	}
	const onlyGuard = "make the guard the only nameserver in /etc/resolv.conf (in Kubernetes: dnsPolicy None, and the guard in dnsConfig.nameservers)"
	nameservers, err := client.Nameservers()
	if err != nil {
		findings = append(findings, finding{levelFail, "nameserver", err.Error(), onlyGuard})
	}
	for _, nameserver := range nameservers {
		examine("nameserver", nameserver, onlyGuard+
			"; behind a sidecar's fence, this means that the process runs as the guard's user, so run it as another")
	}
	if named := namedServer(); named != "" {
		examine("server", named, "correct the address in -server or "+client.ServerEnv)
	}
	findings = append(findings, checkProxies(os.Environ()))
	fence := slices.IndexFunc(guards, func(p probe) bool { return p.status.Fenced })
	if fence >= 0 {
		findings = append(findings, finding{levelOK, "fence", "a fence stands", ""}, checkUser(guards[fence].status.ExemptUID))
	} else if len(guards) > 0 {
		findings = append(findings, finding{levelWarn, "fence", "no fence stands, so a program can dial a bare address or ask another resolver",
			"run dnsguard as a sidecar with `fence` in its guard block"})
	}
	findings = append(findings, checkCapabilities(fence >= 0))

	code := exitAllowed
	for _, f := range findings {
		printLine(f)
		if f.Level == levelFail {
			code = exitDenied
		}
	}
	return code
}

func probeServer(ctx context.Context, server string) probe {
	guard, err := newGuard(server)
	if err != nil {
		return probe{server: fmt.Sprintf("%q", server), err: err}
	}
	status, err := guard.Status(ctx)
	return probe{guard.Server(), status, err}
}

func (p probe) finding(check, fix string) finding {
	switch {
	case p.err == nil:
		return finding{levelOK, check, p.server + " is a guard", ""}
	case errors.Is(p.err, client.ErrNotAGuard):
		return finding{levelFail, check, p.server + " is not a guard, so it resolves what the guard withholds", fix}
	default:
		return finding{levelFail, check, fmt.Sprintf("%s does not answer (%v)", p.server, p.err), "start dnsguard there, or " + fix}
	}
}

// checkProxies names the variables without their values, which may hold a password.
func checkProxies(environ []string) finding {
	var set []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if value != "" && slices.Contains([]string{"http_proxy", "https_proxy", "ftp_proxy", "all_proxy"}, strings.ToLower(name)) {
			set = append(set, name)
		}
	}
	if len(set) == 0 {
		return finding{levelOK, "proxy", "no proxy variable is set", ""}
	}
	slices.Sort(set)
	return finding{levelFail, "proxy", "a proxy is set, and the guard never sees the names that it resolves", "unset " + strings.Join(set, " ")}
}

func checkUser(exempt uint32) finding {
	if uint32(os.Getuid()) == exempt || uint32(os.Geteuid()) == exempt {
		return finding{levelFail, "user", fmt.Sprintf("this process runs as user %d, whom the fence exempts", exempt),
			"run the agent as another user than the guard (in Kubernetes: securityContext.runAsUser)"}
	}
	return finding{levelOK, "user", fmt.Sprintf("the fence exempts user %d, not this one", exempt), ""}
}
