package proxy

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/verdict"
	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

const (
	proxyAddr = "127.0.0.1:3128"
	proxyURL  = "http://" + proxyAddr
)

// lab is the sites, and a guard that stands before them in one of the ways.
type lab struct {
	*sites.World
	guard *rig.Guard // it has no process under dnsguard run
	way   verdict.Way
	// front is the address at which a client reaches the allowed site.
	front string
	env   []string
}

// inNamespace is rig.InNamespace for a test that runs beside the others.
func inNamespace(t *testing.T) bool {
	t.Helper()
	t.Parallel()
	return rig.InNamespace(t)
}

// newLab starts the guard on these rules. A wrapper is put before its binary.
func newLab(t *testing.T, w *sites.World, way verdict.Way, rules string, wrapper ...string) *lab {
	t.Helper()
	l := &lab{World: w, way: way, front: sites.Shared4, guard: &rig.Guard{Addr: "127.0.0.1:53", Dir: t.TempDir(), Upstream: w.Addr}}
	l.env = append(w.Env(), "PATH="+os.Getenv("PATH"))
	switch way {
	case verdict.WayProxy:
		l.env = append(l.env, "https_proxy="+proxyURL, "http_proxy="+proxyURL, "HTTPS_PROXY="+proxyURL, "HTTP_PROXY="+proxyURL)
	case verdict.WayGateway:
		l.front = "127.0.0.1"
	}
	rig.Overlay(t, "/etc/resolv.conf", "nameserver 127.0.0.1\n")
	// A hostile program needs no DNS to send the other site's name to the allowed one's address.
	rig.Overlay(t, "/etc/hosts", "127.0.0.1 localhost\n"+l.front+" "+sites.Other+"\n")
	if way == verdict.WayRun {
		rig.WriteFile(t, l.guard.Dir, "Corefile", l.corefile(rules))
	} else {
		l.guard.Start(t, l.corefile(rules), wrapper...)
	}
	return l
}

func (l *lab) corefile(rules string) string {
	line := map[verdict.Way]string{
		verdict.WayProxy: "proxy " + proxyAddr, verdict.WayGateway: "gateway 127.0.0.1 22," + sites.EchoPort, verdict.WayFence: "fence",
	}[l.way]
	return l.guard.Block(fmt.Sprintf("guard {\n%s\n%s\naudit %s\n}", rules, line, l.auditFile()))
}

func (l *lab) auditFile() string { return filepath.Join(l.guard.Dir, "audit.jsonl") }

// run runs a command as a guarded client, in a new directory, and returns all that it printed and whether it succeeded.
func (l *lab) run(t *testing.T, stdin string, command ...string) (output string, ok bool) {
	t.Helper()
	if l.way == verdict.WayRun {
		sandbox := []string{rig.Binary(t, "dnsguard"), "run", "-quiet", "-conf", filepath.Join(l.guard.Dir, "Corefile"), "-audit", l.auditFile(), "--"}
		command = append(sandbox, command...)
	}
	home := t.TempDir()
	r := rig.Run(t, stdin, "env", slices.Concat([]string{"-i", "-C", home, "HOME=" + home}, l.env, command)...)
	return r.Stdout + r.Stderr, r.Code == 0
}

// line is an audit line. A field that is empty in a wanted line may be anything.
type line struct {
	Event, Verdict, Reason, Host, Protocol, Address string
	Agent                                           string `json:"agent_id"`
	Port, Sent, Received                            int
}

func (l *lab) auditText() string {
	text, _ := os.ReadFile(l.auditFile())
	return string(text)
}

// audited waits for a line like want, and returns it.
func (l *lab) audited(t *testing.T, want line) (got line) {
	t.Helper()
	like := func(got, want string) bool { return want == "" || got == want }
	found := false
	defer func() {
		if !found {
			t.Logf("the audit log:\n%s", l.auditText())
		}
	}()
	rig.Eventually(t, fmt.Sprintf("the audit line %+v", want), func() bool {
		for text := range strings.Lines(l.auditText()) {
			got = line{}
			if json.Unmarshal([]byte(text), &got) == nil && got.Event == want.Event && got.Host == want.Host &&
				like(got.Verdict, want.Verdict) && like(got.Reason, want.Reason) && like(got.Protocol, want.Protocol) &&
				like(got.Address, want.Address) && like(got.Agent, want.Agent) && (want.Port == 0 || got.Port == want.Port) {
				return true
			}
		}
		return false
	})
	found = true
	return got
}

func self(t *testing.T) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}
