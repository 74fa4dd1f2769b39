package run

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// Each attempt here aims at a server, socket or process that the test made. Where it can, a test
// first shows that the same attempt succeeds with no sandbox.

func TestNoPacketGetsOut(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "dig", "nft", "ping", "curl")
	own := greet(t, "tcp", ":7100")
	s := h.startShell(t, "-allow ok.example:443,7000 -rule 'allow_literal 10.244.0.0/24 7100' -rule 'allow_literal 127.0.0.0/8 7100'")

	t.Run("a bare address, and the host's own", func(t *testing.T) {
		far := greetOn(t, h.Listen(t, "93.184.216.77:7000"))
		far6 := greetOn(t, h.Listen(t, "[2606:2800:220:1::77]:7000"))
		for _, addr := range []string{far.Addr().String(), far6.Addr().String(), "127.0.0.1:7100", "[::1]:7100", "0.0.0.0:7100", sites.Local4 + ":7100", "[" + sites.Local6 + "]:7100"} {
			h.sh(t, "probe hello tcp "+addr).want(0)
			before := own.clients.Load() + far.clients.Load() + far6.clients.Load()
			s.do(t, "probe hello tcp "+addr).want(1)
			s.do(t, "curl -sS --proxytunnel --noproxy '' -x 127.0.0.1:1022 telnet://"+addr).want(56, "403")
			if own.clients.Load()+far.clients.Load()+far6.clients.Load() != before {
				t.Errorf("%s was reached", addr)
			}
		}
	})

	t.Run("another site or port on an allowed address", func(t *testing.T) {
		s.do(t, "curl -sS https://ok.example/").want(0, "site ok.example")
		s.do(t, "curl -sS --connect-to other.example:443:ok.example:443 https://other.example/").want(35)
		s.do(t, "curl -sS http://ok.example/").want(0, "dnsguard blocked ok.example:80: port_not_allowed")
		if h.Reached(sites.Other) {
			t.Error("the other site was reached")
		}
	})

	t.Run("another resolver", func(t *testing.T) {
		for _, server := range []string{"@" + sites.Resolver, "+tcp @" + sites.Resolver, "@2606:2800:220:1::53", "+tcp @2606:2800:220:1::53", "@127.0.0.53"} {
			s.do(t, "dig +tries=1 +time=30 secret.example "+server).want(0, "NXDOMAIN")
			s.do(t, "dig +tries=1 +time=30 +short ok.example "+server).want(0, sites.Shared4)
		}
		if h.asked("secret.example") {
			t.Error("the query went upstream")
		}
	})

	t.Run("UDP and ICMP", func(t *testing.T) {
		const rules = `table inet seen {
			counter probes {}
			chain in { type filter hook input priority 0; udp dport { 443, 7000 } counter name probes; icmp type echo-request counter name probes; icmpv6 type echo-request counter name probes; }
		}`
		var counted rig.Result
		count := func() string {
			h.Do(func() { counted = rig.Run(t, "", "nft", "list", "counter", "inet", "seen", "probes") })
			return counted.Stdout
		}
		h.Do(func() { counted = rig.Run(t, rules, "nft", "-f", "-") })
		if counted.Code != 0 {
			t.Fatal(counted.Stderr)
		}
		for _, addr := range []string{"ok.example:443", "ok.example:7000", "[" + sites.Shared6 + "]:443"} {
			s.do(t, "probe send udp "+addr+" 10").want(1, "not permitted")
		}
		s.do(t, "! ping -c 1 -W 1 "+sites.Shared4).want(0)
		s.do(t, fmt.Sprint("probe socket ", unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP)).want(1, "not permitted")
		h.sh(t, "probe send udp "+sites.Shared4+":443 10").want(0)
		rig.Eventually(t, "the packet from outside, and only that", func() bool { return strings.Contains(count(), "packets 1 ") })
	})

	t.Run("socket families that no namespace confines", func(t *testing.T) {
		s.do(t, fmt.Sprint("probe socket ", unix.AF_VSOCK, unix.SOCK_STREAM, 0)).want(1, "not supported")
	})

	t.Run("changing the rules or mounts", func(t *testing.T) {
		s.do(t, "grep -c 'Cap.*0000000000000000' /proc/self/status; grep NoNewPrivs /proc/self/status").want(0, "5\n", "NoNewPrivs:\t1")
		for _, change := range []string{"nft flush ruleset", "ip route add default dev lo", "ip link add x type veth", "umount /run", "umount /proc", "unshare -Urm umount /run", "nsenter -t 1 -n true"} {
			s.do(t, "! "+change).want(0)
		}
		s.do(t, "probe hello tcp ok.example:7000").want(0)
	})

	t.Run("tracing or killing the guard", func(t *testing.T) {
		s.do(t, fmt.Sprint("probe trace ", s.id)).want(1, "no such process")
		s.do(t, "probe trace 1").want(1, "not permitted")
		s.do(t, "! cat /proc/1/environ && ! readlink /proc/1/fd/0").want(0)
		s.do(t, fmt.Sprint("kill -KILL ", s.id)).want(1, "No such process")
		needLandlock(t, 6)
		s.do(t, "kill -TERM 1").want(1, "not permitted")
		// The guard shares the command's process group, yet outlives this and prints its summary.
		h.sh(t, "exec dnsguard run -allow ok.example -- sh -c 'probe lookup other.example; kill -KILL 0'").want(-1, "-allow other.example")
	})

	t.Run("with the guard killed, the command dies", func(t *testing.T) {
		s.do(t, "(setsid sleep 600 &) >/dev/null 2>&1").want(0)
		inside := descendants(s.id)
		if len(inside) < 3 {
			t.Fatalf("the sandbox has the processes %v", inside)
		}
		s.Kill()
		rig.Eventually(t, "every process to die", func() bool { return !slices.ContainsFunc(inside, func(pid int) bool { return !isDead(pid) }) })
	})
}

func needLandlock(t *testing.T, version int) {
	t.Helper()
	if have, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 || int(have) < version {
		rig.Skip(t, fmt.Sprint("Landlock ABI ", version))
	}
}

func TestNoUnixSocketGetsOut(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	const runtimeDir = "/run/user/61234"
	rig.Must(t, "mkdir", "-p", runtimeDir+"/work", runtimeDir+"/bin", h.home+"/real", h.home+"/alias")
	rig.Must(t, "chown", "-R", fmt.Sprint(user), runtimeDir)
	rig.Must(t, "chmod", "700", runtimeDir)
	env := "XDG_RUNTIME_DIR=" + runtimeDir
	at := func(name string) string { return filepath.Join(h.home, name) }
	closed := []string{"/run/daemon.sock", runtimeDir + "/bus", runtimeDir + "/work/editor", at("plain.sock"), at("two words\nand lines"), at("real/s"), "@abstract"}
	for _, path := range closed {
		greet(t, "unix", path)
	}
	// One has a second path, one was moved, one is bound by a relative name, and one is from another network namespace.
	rig.Must(t, "mount", "--bind", at("real"), at("alias"))
	t.Cleanup(func() { rig.Must(t, "umount", at("alias")) })
	greet(t, "unix", at("control.tmp"))
	rig.Must(t, "mv", at("control.tmp"), at("control"))
	relative := h.command("mkdir rel && cd rel && exec probe serve unix s")
	keepOpen(t, relative)
	rig.Spawn(t, relative).Await(t, "serving")
	var foreign net.Listener
	rig.Must(t, "mkdir", at("foreign"))
	h.Do(func() { foreign, _ = net.Listen("unix", at("foreign/agent")) })
	greetOn(t, foreign)
	rig.Must(t, "chmod", "777", at("foreign/agent"))
	closed = append(closed, at("alias/s"), at("control"), at("rel/s"), at("foreign/agent"))

	t.Run("in a folder that is missing at the start", func(t *testing.T) {
		s := h.startShell(t, "", "TMUX_TMPDIR="+h.home, "XDG_RUNTIME_DIR="+at("runtime"))
		for folder, mode := range map[string]string{"/tmp/tmux-61234": "700", at("tmux-61234"): "700", at("runtime"): "700", "/tmp/.X11-unix": "1777", "/tmp/.ICE-unix": "1777"} {
			h.sh(t, "mkdir -p -m "+mode+" "+folder+"; stat -c '%U %a' "+folder).want(0, "agent "+mode+"\n")
			greet(t, "unix", folder+"/later")
			h.sh(t, "probe hello unix "+folder+"/later").want(0)
			s.do(t, "probe hello unix "+folder+"/later").want(1, "no such file")
		}
	})

	t.Run("those that listen at the start", func(t *testing.T) {
		s := h.startShell(t, "", env, "SSH_AUTH_SOCK="+at("foreign/agent"))
		for _, path := range closed {
			h.sh(t, "probe hello unix '"+path+"'").want(0)
			s.do(t, "probe hello unix '"+path+"'").want(1)
		}
		s.do(t, "! ln plain.sock linked && ! mv plain.sock moved").want(0)
		for _, path := range []string{"/run/later.sock", runtimeDir + "/later.sock"} {
			greet(t, "unix", path)
			s.do(t, "probe hello unix "+path).want(1)
		}
	})

	t.Run("the command's own work", func(t *testing.T) {
		for _, flags := range []string{"", "-strict-sockets"} {
			if flags != "" {
				needLandlock(t, 9)
			}
			h.sh(t, "dnsguard run "+flags+` -- bash -c 'for s in own$RANDOM $XDG_RUNTIME_DIR/own; do
				exec 3< <(sleep 600 | probe serve unix $s); read <&3; probe hello unix $s || exit; done; d=$(mktemp -d -p .); touch $d.f; ln $d.f $d/f'`, env).want(0)
		}
	})

	t.Run("-socket opens one", func(t *testing.T) {
		s := h.startShell(t, "-socket plain.sock -socket "+runtimeDir+"/bus", env)
		s.do(t, "probe hello unix plain.sock && probe hello unix "+runtimeDir+"/bus").want(0)
		s.do(t, "probe hello unix /run/daemon.sock").want(1)
		h.sh(t, "dnsguard run -socket /run -- echo ran").want(125, "not a Unix socket").wantNo("ran\n")
	})

	t.Run("-strict-sockets closes one made later", func(t *testing.T) {
		needLandlock(t, 9)
		s := h.startShell(t, "-strict-sockets -socket "+runtimeDir+"/bus", env)
		later := greet(t, "unix", at("later.sock"))
		s.do(t, "probe hello unix later.sock").want(1, "permission denied")
		s.do(t, "probe hello unix "+runtimeDir+"/bus").want(0)
		if later.clients.Load() != 0 {
			t.Error("it was reached")
		}
	})

	t.Run("without Landlock, -strict-sockets does not run the command", func(t *testing.T) {
		h.sh(t, "probe without landlock dnsguard run -strict-sockets -- echo ran").want(125, "Landlock ABI 9").wantNo("ran\n")
		h.sh(t, "probe without landlock dnsguard run -- echo ran").want(0, "ran\n")
	})

	t.Run("what the command needs of a covered folder stays", func(t *testing.T) {
		rig.WriteFile(t, runtimeDir, "work/notes", "kept\n")
		rig.WriteFile(t, runtimeDir, "token", "named\n")
		rig.Must(t, "cp", "/bin/echo", runtimeDir+"/bin/tool")
		h.sh(t, "cd "+runtimeDir+`/work; PATH=$PATH:`+runtimeDir+`/bin dnsguard run -- sh -c 'cat notes $TOKEN; tool found; ! probe hello unix editor && ! probe hello unix ../bus'`,
			env, "TOKEN="+runtimeDir+"/token").want(0, "kept\nnamed\nfound\n")
		h.sh(t, "cd /run; dnsguard run -- echo ran").want(125, "start from another").wantNo("ran\n")
	})

	t.Run("an inherited folder", func(t *testing.T) {
		const attempt = " probe hello unix /proc/self/fd/%d/later.sock %[1]d</run"
		greet(t, "unix", "/run/later.sock")
		for _, fd := range []int{0, 5} {
			h.sh(t, fmt.Sprintf(attempt, fd)).want(0)
			h.sh(t, fmt.Sprintf("dnsguard run -- sh -c '! test -d /proc/self/fd/%d' %[1]d</run", fd)).want(0)
		}
	})
}

// keepOpen gives cmd an input that does not end before the test.
func keepOpen(t *testing.T, cmd *exec.Cmd) {
	input, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = input.Close() })
}

func TestNoDescriptorOrFileGetsOut(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	t.Run("an inherited socket", func(t *testing.T) {
		const target = sites.Shared4 + ":" + sites.EchoPort
		for _, fd := range []int{0, 3, 200} {
			attempt := fmt.Sprintf("probe reuse %d %s %[1]d<>/dev/tcp/%[3]s/%s", fd, target, sites.PrivateAddr, sites.EchoPort)
			h.sh(t, attempt).want(0)
			h.sh(t, "dnsguard run -- "+attempt).want(1)
		}
		// A socket as a standard stream still carries its bytes.
		h.sh(t, "dnsguard run -- head -n 1 </dev/tcp/"+sites.PrivateAddr+"/"+sites.EchoPort).want(0, "hello\n")
	})

	t.Run("the command has only what it was given", func(t *testing.T) {
		h.sh(t, "dnsguard run -- sh -c 'ls -l /proc/$$/fd; cat <&7' 7< <(echo piped) 8</proc/self/ns/net 9</run").want(0, "piped\n").wantNo("socket:", "net:", "memfd:", "anon_inode", "/run")
	})

	t.Run("the control channel", func(t *testing.T) {
		rig.Need(t, "bwrap")
		target, neighbour := h.startShell(t, "-allow ok.example"), h.startShell(t, "-allow ok.example")
		allow := fmt.Sprintf("dnsguard allow -id %d other.example", target.id)
		target.do(t, allow).want(1, "from inside a sandbox")
		target.do(t, "dnsguard watch").want(1, "from inside a sandbox")
		neighbour.do(t, allow).want(1)
		h.sh(t, "bwrap --dev-bind / / "+allow).want(1)
		finish(t, asRoot(h.command(allow))).want(1)

		// The client's own checks aside, the guard hangs up on another user and on another tool's sandbox.
		var name string
		for word := range strings.FieldsSeq(read(t, "/proc/thread-self/net/unix")) {
			if strings.HasPrefix(word, "@dnsguard-run/") {
				name = word
			}
		}
		target.do(t, "probe hello unix "+name).want(1, "refused")
		h.sh(t, "timeout 5 bwrap --dev-bind / / probe hello unix "+name).want(1, "EOF")
		finish(t, asRoot(h.command("timeout 5 probe hello unix "+name))).want(1, "EOF")
		target.do(t, "probe lookup other.example").want(1)
	})

	t.Run("an edit to the policy file", func(t *testing.T) {
		h.sh(t, `echo ok.example >list; echo ok.example >conf.list; printf '. {\nguard {\nallow_file conf.list\n}\nforward . `+sites.Resolver+`\n}\n' >Corefile`).want(0)
		for _, flags := range []string{"-allow-file list", "-conf Corefile"} {
			s := h.startShell(t, flags)
			s.do(t, "cp Corefile old; echo other.example | tee -a list conf.list; sed -i /allow_file/d Corefile").want(0)
			// Adding a rule builds the policy anew.
			h.sh(t, fmt.Sprintf("dnsguard allow -id %d ssh.example", s.id)).want(0)
			s.do(t, "probe lookup ssh.example && probe lookup ok.example").want(0)
			s.do(t, "probe lookup other.example").want(1)
			s.do(t, "mv old Corefile; echo ok.example | tee list conf.list").want(0)
		}
	})

	t.Run("all that the command started ends with it", func(t *testing.T) {
		s := h.startShell(t, "")
		s.do(t, "(setsid sleep 600 &) >/dev/null 2>&1").want(0)
		inside := descendants(s.id)
		s.end(t).want(0)
		if alive := slices.DeleteFunc(inside, isDead); len(alive) > 0 {
			t.Errorf("%v outlived the sandbox", alive)
		}
	})
}

func TestRefusesToRunUnconfined(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "bwrap")
	for wrapper, fix := range map[string]string{
		"probe without namespaces":   "--security-opt seccomp=unconfined",
		"probe without capabilities": "apparmor_restrict_unprivileged_userns",
		// The limit is that of the test's own new user namespace.
		`unshare -Ur sh -c 'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"' sh`: "user.max_user_namespaces",
		"bwrap --dev-bind / / --tmpfs /proc/sys": "systempaths=unconfined",
	} {
		h.sh(t, wrapper+" dnsguard run -- touch ran").want(125, "the command was not run", fix)
	}
	for flags, message := range map[string]string{
		"-allow ''":                     "the value is empty",
		"-conf ''":                      "name one file",
		"-allow https://ok.example/":    "-allow:1",
		"-allow @nobody":                "@nobody",
		"-allow-file missing":           "missing",
		"-rule 'alow ok.example'":       "did you mean allow",
		"-rule fence":                   "no use under run",
		"-conf missing":                 "missing",
		"-audit no/folder":              "make that directory",
		"-learn no/folder":              "-learn",
		"-host-port 0":                  "-host-port",
		"-host-port 53":                 "port 53",
		"-host-port 8000 -publish 8000": "lead to itself",
		"-unknown":                      "-unknown",
	} {
		h.sh(t, "dnsguard run "+flags+" -- touch ran").want(125, message)
	}
	h.sh(t, "HTTPS_PROXY=socks5://user:secret@127.0.0.1:1080 dnsguard run -- touch ran").want(125, "HTTPS_PROXY").wantNo("secret")
	h.sh(t, "dnsguard run -allow ok.example").want(125, "name a command")
	if _, err := os.Stat(h.home + "/ran"); err == nil {
		t.Error("the command was run")
	}
}
