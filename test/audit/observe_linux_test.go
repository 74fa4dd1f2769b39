package audit_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

const (
	srvName = "_api._tcp.ok.example"
	apiHost = "api.example"
)

// neededRules are the least that lets the workload run.
var neededRules = []string{apiHost + ":8443", sites.OK, srvName, sites.SSHHost + ":22"}

// newWorkload starts the hosts, and returns a shell script that prints one word for each thing
// that works. Given an argument, it also tries a new host, and a new port of a known one.
func newWorkload(t *testing.T) string {
	rig.Need(t, "curl", "dig")
	w := sites.New(t)
	w.SetRecords(t, sites.Records+srvName+". 60 SRV 0 0 8443 "+apiHost+".\n"+apiHost+". 60 A 93.184.216.50\n")
	w.Handle(t, "93.184.216.50:8443", answerHTTP)
	w.Handle(t, "93.184.216.50:8444", answerHTTP)
	rig.Overlay(t, "/etc/resolv.conf", "nameserver "+sites.Resolver+"\n")
	curl := "curl --noproxy '*' -fs -o /dev/null -m 60 --cacert " + w.CAFile
	return fmt.Sprintf(`%[1]s https://%[2]s/ && echo https
		%[3]s %[4]s echo ssh 2>/dev/null
		api=$(dig +short +time=30 SRV %[5]s | awk '{print $4 ":" $3}') && [ -n "$api" ] && echo srv
		%[1]s "http://$api/" && echo 8443
		[ -n "$1" ] || exit 0
		%[1]s https://%[6]s/ && echo new-host
		%[1]s http://%[7]s:8444/ && echo new-port
		exit 0`, curl, sites.OK, strings.Join(w.SSH(t).Command(), " "), sites.SSHHost, srvName, sites.Other, apiHost)
}

func expectWorks(t *testing.T, output, want string) {
	t.Helper()
	if got := strings.Join(strings.Fields(output), " "); got != want {
		t.Errorf("the workload did %q, want %q", got, want)
	}
}

func expectRules(t *testing.T, text string) {
	t.Helper()
	var got []string
	for line := range strings.Lines(text) {
		rule, _, _ := strings.Cut(strings.TrimPrefix(line, "allow "), "#")
		got = append(got, strings.Fields(rule)...)
	}
	if !slices.Equal(got, neededRules) {
		t.Errorf("want the rules %q, got\n%s", neededRules, text)
	}
}

func TestObserveSuggestEnforceUnderTheFence(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	rig.Need(t, "setpriv")
	workload := newWorkload(t)
	g := &rig.Guard{Addr: "127.0.0.1:1053", Dir: sites.OpenDir(t), Upstream: sites.Resolver + ":53"}
	sidecar := strings.Fields("setpriv --reuid=10053 --regid=10053 --clear-groups --inh-caps=-all,+net_admin --ambient-caps=-all,+net_admin")

	g.Start(t, guardBlock(g, "unlisted log", "fence"), sidecar...)
	expectWorks(t, rig.Must(t, "sh", "-c", workload), "https srv")
	g.Stop(t)
	rules := runAudit(t, 0, g.Output(), "suggest")
	expectRules(t, rules)
	contains(t, rules, "look: opens port 22", "look: opens port 8443")

	g.Start(t, guardBlock(g, rules, "unlisted deny", "fence"), sidecar...)
	expectWorks(t, rig.Must(t, "sh", "-c", workload, "sh", "stray"), "https ssh srv 8443")
	g.Stop(t)
	expectHosts(t, g.Output(), map[string]string{sites.OK: "reached", srvName: "looked_up", sites.Other: "blocked"})
	contains(t, runAudit(t, 0, g.Output(), "suggest", "-denied"), "\nallow "+sites.Other+" ", "\nallow "+apiHost+":8444 ")
}

func TestObserveSuggestEnforceUnderRun(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	workload, dir := newWorkload(t), t.TempDir()
	run := func(stray string, flags ...string) string {
		args := slices.Concat([]string{"-i", "PATH=" + os.Getenv("PATH"), rig.Binary(t, "dnsguard"), "run"}, flags, []string{"--", "sh", "-c", workload, "sh", stray})
		return rig.Must(t, "env", args...)
	}
	expectWorks(t, run("", "-learn", filepath.Join(dir, "learned"), "-audit", filepath.Join(dir, "observed")), "https ssh srv 8443")
	log := readFile(t, dir, "observed")
	list := runAudit(t, 0, log, "suggest", "-format", "list")
	expectRules(t, list)
	expectRules(t, readFile(t, dir, "learned"))
	expectHosts(t, log, map[string]string{sites.OK: "reached", sites.SSHHost: "reached", apiHost: "reached", srvName: "looked_up"})

	expectWorks(t, run("stray", "-allow-file", rig.WriteFile(t, dir, "list", list), "-audit", filepath.Join(dir, "enforced")), "https ssh srv 8443")
	runAudit(t, 1, readFile(t, dir, "enforced"), "report", "-fail-on-denial")
	runAudit(t, 0, readFile(t, dir, "enforced"), "report", "-fail-on-denial", "-host", sites.OK, "-host", sites.SSHHost)
}

func expectHosts(t *testing.T, log string, want map[string]string) {
	t.Helper()
	for _, h := range summarise(t, log).Hosts {
		if status, ok := want[h.Host]; ok && h.Status == status && (h.Sent > 0 && h.Received > 0) == (status == "reached") {
			delete(want, h.Host)
		}
	}
	if len(want) > 0 {
		t.Errorf("the report lacks %v:\n%s", want, runAudit(t, 0, log, "report"))
	}
}

func answerHTTP(conn *net.TCPConn) {
	if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
		_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nok")
	}
}
