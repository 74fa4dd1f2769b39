package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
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
	guard  *client.Guard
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
	if len(guards) > 0 {
		findings = append(findings, checkUpstream(ctx, guards[0])...)
	}
	findings = append(findings, checkProxies(os.Environ(), guards))
	findings = append(findings, checkConfinement(guards)...)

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
	return probe{guard, guard.Server(), status, err}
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

// checkUpstream finds nothing if the guard is too old to be asked.
func checkUpstream(ctx context.Context, p probe) []finding {
	const (
		check = "upstream"
		fix   = "check the servers in the guard's `forward` line, and that it can reach them; `dnsguard run` asks the host's resolver"
	)
	switch failure, err := p.guard.UpstreamFailure(ctx); {
	case errors.Is(err, client.ErrNotAGuard):
		return nil
	case err != nil:
		return []finding{{levelFail, check, "the guard's upstream does not answer in time, so no new name resolves", fix}}
	case failure == client.ClientNotAllowed:
		return []finding{{levelFail, check, "no profile matches this client, so no name resolves", "give one of the guard's profiles a `from` line that matches it"}}
	case failure != "":
		return []finding{{levelFail, check, fmt.Sprintf("the guard's upstream fails (%s), so no new name resolves", failure), fix}}
	default:
		return []finding{{levelOK, check, "the guard's upstream answers", ""}}
	}
}

// checkProxies names the variables without their values, which may hold a password.
func checkProxies(environ []string, guards []probe) finding {
	var foreign []string
	detail := "no proxy variable is set"
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case value == "" || !slices.Contains([]string{"http_proxy", "https_proxy", "ftp_proxy", "all_proxy"}, strings.ToLower(name)):
		case slices.ContainsFunc(guards, func(p probe) bool { return p.isProxyAt(value) }):
			detail = "the proxy is the guard"
		default:
			foreign = append(foreign, name)
		}
	}
	if len(foreign) == 0 {
		return finding{levelOK, "proxy", detail, ""}
	}
	slices.Sort(foreign)
	return finding{levelFail, "proxy", "a proxy is set, and the guard never sees the names that it resolves", "unset " + strings.Join(foreign, " ")}
}

// isProxyAt reports whether the value of a proxy variable names this guard's own proxy.
func (p probe) isProxyAt(value string) bool {
	hostport := strings.TrimSuffix(strings.TrimPrefix(value, "http://"), "/")
	named, err := netip.ParseAddrPort(strings.Replace(hostport, "localhost:", "127.0.0.1:", 1))
	listener := p.status.Proxy
	if err != nil || !listener.IsValid() || named.Port() != listener.Port() {
		return false
	}
	server, _ := netip.ParseAddrPort(p.server)
	if named.Addr().IsLoopback() {
		guardIsLocal := p.status.Fenced || p.status.Sandboxed || server.Addr().IsLoopback()
		return guardIsLocal && (listener.Addr().IsLoopback() || listener.Addr().IsUnspecified())
	}
	return named == listener || listener.Addr().IsUnspecified() && named.Addr() == server.Addr()
}

// checkConfinement tells whether a program can get around the guard.
func checkConfinement(guards []probe) []finding {
	var status client.Status
	if i := slices.IndexFunc(guards, func(p probe) bool { return p.status.Fenced || p.status.Sandboxed }); i >= 0 {
		status = guards[i].status
	}
	capabilities := checkCapabilities(status)
	switch {
	case status.Sandboxed:
		return []finding{{levelOK, "fence", "`dnsguard run` confines this process", ""}, capabilities}
	case status.Fenced:
		return []finding{{levelOK, "fence", "the fence is active", ""}, checkUser(status), capabilities}
	case len(guards) > 0:
		return []finding{{levelWarn, "fence", "no fence is active, so a program can dial a bare address or ask another resolver",
			"start the agent with `dnsguard run`, or run dnsguard as a sidecar with `fence` in its guard block"}, capabilities}
	default:
		return []finding{capabilities}
	}
}

func checkUser(fence client.Status) finding {
	exempt, isExempt := fmt.Sprint("user ", fence.ExemptUID), isUser(fence.ExemptUID)
	if gid := fence.ExemptGID; gid != 0 {
		exempt += fmt.Sprint(" with group ", gid)
		groups, _ := os.Getgroups()
		isExempt = isExempt && slices.Contains(append(groups, os.Getgid(), os.Getegid()), int(gid))
	}
	if isExempt {
		return finding{levelFail, "user", "this process runs as " + exempt + ", whom the fence exempts",
			"run the agent as another user than the guard (in Kubernetes: securityContext.runAsUser)"}
	}
	return finding{levelOK, "user", "the fence exempts " + exempt + ", not this one", ""}
}

func isUser(uid uint32) bool { return uint32(os.Getuid()) == uid || uint32(os.Geteuid()) == uid }
