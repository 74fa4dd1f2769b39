package client_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

const (
	agent        = "--reuid=1000 --regid=1000 --clear-groups"
	lockedAgent  = agent + " --no-new-privs"
	lockedRoot   = "--bounding-set=-all --inh-caps=-all --no-new-privs"
	onlyTheGuard = "nameserver 127.0.0.1\n"
)

type doctorRow struct {
	resolvConf, setpriv, env string
	code                     int
	want                     string
}

// runDoctor starts a guard on port 53 and examines one pod a row. It needs a namespace.
func runDoctor(t *testing.T, policy string, rows []doctorRow) {
	t.Helper()
	guard := &rig.Guard{Addr: "127.0.0.1:53", Dir: t.TempDir(), Upstream: rig.NewUpstream(t, records).Addr}
	guard.Start(t, guard.Block(policy)+".:53 {\nbind 127.0.0.2\nhosts\n}\n")
	for _, row := range rows {
		t.Run(row.want, func(t *testing.T) {
			rig.Overlay(t, "/etc/resolv.conf", row.resolvConf)
			args := strings.Fields(row.setpriv + " env -i " + row.env)
			got := rig.Run(t, "", "setpriv", append(args, rig.Binary(t, "guardcheck"), "-doctor")...)
			problems := strings.Count("\n"+got.Stdout, "\nwarn ") + strings.Count("\n"+got.Stdout, "\nfail ")
			if got.Code != row.code || strings.Count(got.Stdout, " fix: ") != problems || strings.Contains(got.Stdout, "secret") {
				t.Errorf("got %+v", got)
			}
			wantAll(t, got.Stdout, row.want)
		})
	}
}

func TestDoctor(t *testing.T) {
	rig.Need(t, "setpriv")
	if !rig.InNamespace(t) {
		return
	}
	runDoctor(t, "guard", []doctorRow{
		{"# ours\r\nsearch a.test\r\n\r\nnameserver\t127.0.0.1\r\n", lockedAgent, "", 0, "ok   nameserver: 127.0.0.1:53 is a guard"},
		{onlyTheGuard, lockedAgent, "", 0, "ok   upstream"},
		{onlyTheGuard, lockedAgent, "", 0, "warn fence: no fence is active"},
		{onlyTheGuard + "nameserver 127.0.0.2\n", lockedAgent, "", 1, "fail nameserver: 127.0.0.2:53 is not a guard"},
		{"nameserver 127.0.0.2\n", lockedAgent, "", 1, "the process runs as the guard's user"},
		{"nameserver 127.0.0.3\n", lockedAgent, "", 1, "fail nameserver: 127.0.0.3:53 does not answer"},
		{"nameserver 127.0.0.2\n", lockedAgent, client.ServerEnv + "=127.0.0.1", 1, "ok   server: 127.0.0.1:53 is a guard"},
		{"", lockedAgent, "", 1, "names no nameserver"},
		{onlyTheGuard, lockedAgent, "https_proxy=http://u:secret@proxy.test ALL_PROXY=x HTTP_PROXY=", 1, "fix: unset ALL_PROXY https_proxy\n"},
		{onlyTheGuard, agent, "", 0, "warn capabilities: a setuid program"},
		{onlyTheGuard, "", "", 0, "warn capabilities: this process could defeat a fence with SETUID, NET_ADMIN"},
	})

	t.Setenv(client.ServerEnv, "")
	rig.Overlay(t, "/etc/resolv.conf", onlyTheGuard+"nameserver 127.0.0.2\n")
	if got := guardcheck(t, "", "example.com"); got.Code != 0 {
		t.Errorf("with the system's first nameserver: %+v", got)
	}
}

func TestDoctorWithADeadUpstream(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	upstream := rig.NewUpstream(t, records)
	guard := &rig.Guard{Addr: "127.0.0.1:53", Dir: t.TempDir(), Upstream: upstream.Addr}
	guard.Start(t, guard.Block("guard {\nunlisted deny\ntimeout 2s\n}"))
	rig.Overlay(t, "/etc/resolv.conf", onlyTheGuard)
	doctor := func() rig.Result { return rig.Run(t, "", "env", "-i", rig.Binary(t, "guardcheck"), "-doctor") }
	wantAll(t, doctor().Stdout, "ok   upstream")
	for name, script := range map[string]rig.Script{
		"upstream_timeout": func(_, _ *dns.Msg, _ bool) *dns.Msg { return nil },
		"upstream_error":   func(query, _ *dns.Msg, _ bool) *dns.Msg { return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure) },
	} {
		upstream.SetScript(script)
		if got := doctor(); got.Code != 1 || !strings.Contains(got.Stdout, "fail upstream: ") {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestDoctorWithNoProfile(t *testing.T) {
	rig.Need(t, "setpriv")
	if !rig.InNamespace(t) {
		return
	}
	runDoctor(t, "guard {\nprofile others {\nfrom 10.0.0.0/8\n}\n}", []doctorRow{{onlyTheGuard, lockedAgent, "", 1, "fail upstream: no profile matches"}})
}

func TestDoctorInsideRun(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	rig.Overlay(t, "/etc/resolv.conf", onlyTheGuard)
	guard := &rig.Guard{Addr: "127.0.0.1:1053", Upstream: rig.NewUpstream(t, records).Addr}
	conf := rig.WriteFile(t, t.TempDir(), "Corefile", guard.Block("guard"))
	doctor := func(inside ...string) rig.Result {
		run := []string{"-i", "PATH=" + os.Getenv("PATH"), "HTTPS_PROXY=http://127.0.0.1:9", rig.Binary(t, "dnsguard"), "run", "-conf", conf, "--", "env"}
		return rig.Run(t, "", "env", slices.Concat(run, inside, []string{rig.Binary(t, "guardcheck"), "-doctor"})...)
	}
	got := doctor()
	if got.Code != 0 || strings.Contains(got.Stdout, "warn ") {
		t.Errorf("got %+v", got)
	}
	wantAll(t, got.Stdout, "ok   upstream", "ok   proxy: the proxy is the guard", "ok   fence: `dnsguard run` confines")
	if got := doctor("HTTPS_PROXY=http://127.0.0.1:9"); got.Code != 1 || !strings.Contains(got.Stdout, "fail proxy") {
		t.Errorf("with another proxy: %+v", got)
	}
}

func TestDoctorBehindAFence(t *testing.T) {
	rig.Need(t, "setpriv")
	if !rig.InNamespace(t) {
		return
	}
	runDoctor(t, "guard {\nfence\nproxy 127.0.0.1:3128\n}", []doctorRow{
		{onlyTheGuard, lockedAgent, "", 0, "ok   fence: the fence is active\nok   user: the fence exempts user 0 with group 53053, not this one\nok   capabilities"},
		{onlyTheGuard, lockedRoot, "", 0, "not this one\nok   capabilities"},
		{onlyTheGuard, lockedRoot + " --regid=53053 --clear-groups", "", 1, "fail user: this process runs as user 0 with group 53053"},
		{onlyTheGuard, "--bounding-set=-all,+setgid --inh-caps=-all", "", 1, "fail capabilities: this process can defeat the fence with SETGID\n"},
		{onlyTheGuard, lockedAgent, "https_proxy=http://localhost:3128/", 0, "ok   proxy: the proxy is the guard"},
		{onlyTheGuard, lockedAgent, "https_proxy=http://127.0.0.1:3128 http_proxy=http://127.0.0.1:3129", 1, "fix: unset http_proxy\n"},
		{onlyTheGuard, agent + " --inh-caps=+net_raw --ambient-caps=+net_raw", "", 1, "fail capabilities: this process can defeat the fence with NET_RAW\n"},
	})
}
