package run

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

func TestFlags(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "curl", "dig", "python3")
	t.Run("with no rule, any public host is allowed", func(t *testing.T) {
		s := h.startShell(t, "")
		s.do(t, "probe get https://ok.example/ && probe get http://other.example/ && probe lookup ok.example").want(0, sites.Shared4, sites.Shared6)
		s.do(t, "probe get https://db.corp.example/").want(1)
		s.do(t, "guardcheck -doctor").want(0)
		// A rule that is added makes no allowlist of it, and takes no port away.
		h.sh(t, "dnsguard allow ok.example:7000").want(0)
		s.do(t, "probe hello tcp ok.example:7000 && probe get https://ok.example/ && probe get https://other.example/").want(0)
	})

	t.Run("-allow-file, as editors save it", func(t *testing.T) {
		rig.WriteFile(t, h.home, "saved", "\ufeff# mine\r\n\r\n\tOK.Example  # the site\r\n@github\r\n")
		h.sh(t, "dnsguard run -allow-file saved -- sh -c 'probe get https://ok.example/ && ! probe lookup other.example'").want(0)
		h.sh(t, ": >empty; dnsguard run -allow-file empty -- probe lookup ok.example").want(1)
	})

	t.Run("-conf", func(t *testing.T) {
		rig.WriteFile(t, h.home, "Corefile", `.:5300 {
			health 127.0.0.1:5301
			log
			guard {
				allow own.example
				proxy 127.0.0.1:5302
				fence
			}
			hosts {
				93.184.216.99 own.example
				fallthrough
			}
			forward . `+sites.Resolver+`
		}
		corp.example:5300 {
			guard {
				allow_private db.corp.example:7000 10.9.0.0/24
				unlisted deny
			}
			forward . `+sites.Resolver+`
		}`)
		s := h.startShell(t, "-conf Corefile -allow ok.example")
		s.do(t, "probe lookup own.example && probe get https://ok.example/ && probe hello tcp db.corp.example:7000").want(0, "93.184.216.99")
		s.do(t, "probe lookup other.example").want(1)
		for _, port := range []string{"5300", "5301", "5302"} {
			h.sh(t, "probe send tcp 127.0.0.1:"+port+" 1").want(1, "refused")
		}
		h.sh(t, "dnsguard allow other.example").want(0)
		s.do(t, "probe get https://other.example/ && probe hello tcp db.corp.example:7000").want(0)
		s.end(t).want(0)
		if out := s.Output(); strings.Contains(out, "[INFO]") || strings.Contains(out, `"verdict"`) {
			t.Errorf("a log reached the terminal:\n%s", out)
		}
	})

	t.Run("-conf has one block judge a name's query and its connection", func(t *testing.T) {
		block := func(key, rules string) string {
			return key + " {\nguard {\n" + rules + "\n}\nforward . " + sites.Resolver + "\n}\n"
		}
		rig.WriteFile(t, h.home, "ports", block(".:5300", "deny ok.example")+block("ok.example:5301", "")+block("other.example:5301", "unlisted deny"))
		s := h.startShell(t, "-conf ports")
		s.do(t, "probe get https://ok.example/").want(0)
		s.do(t, "probe lookup other.example").want(1)
		s.do(t, "curl -sS --connect-to ::"+sites.Shared4+": https://other.example/").want(35)

		rig.WriteFile(t, h.home, "profiles", block("example", "profile own {\nfrom 127.0.0.1\nallow ok.example\n}"))
		s = h.startShell(t, "-conf profiles")
		s.do(t, "dig +short @::1 ok.example").want(0, sites.Shared4)
		h.sh(t, fmt.Sprint("dnsguard allow other.test -id ", s.id)).want(1, "no block")
	})

	t.Run("-host-port and -publish pass a reset on", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:11437")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Read(make([]byte, 1))
				_ = conn.(*net.TCPConn).SetLinger(0)
				_ = conn.Close()
			}
		}()
		s := h.startShell(t, "-host-port 11437 -publish 3003")
		s.do(t, "exec 3<>/dev/tcp/127.0.0.1/11437; echo >&3; cat <&3").want(1, "reset")
		// To close with a byte unread is a reset.
		s.do(t, `exec 4< <(python3 -uc 'import socket; l = socket.create_server(("127.0.0.1", 3003)); print(); l.accept()[0].recv(1, socket.MSG_PEEK)'); read <&4`).want(0)
		h.sh(t, "exec 3<>/dev/tcp/127.0.0.1/3003; echo >&3; cat <&3").want(1, "reset")
	})

	t.Run("-host-port and -publish", func(t *testing.T) {
		greet(t, "tcp", "127.0.0.1:11434")
		greet(t, "tcp", "[::1]:11435")
		greet(t, "tcp", "127.0.0.1:11436")
		s := h.startShell(t, "-allow ok.example -host-port 11434 -host-port 11435 -publish 3000 -publish 3001")
		s.do(t, "probe hello tcp 127.0.0.1:11434 && probe hello tcp [::1]:11434 && probe hello tcp localhost:11435").want(0)
		s.do(t, "probe hello tcp 127.0.0.1:11436").want(1, "refused")
		h.sh(t, "probe hello tcp 127.0.0.1:3000").want(1)
		s.do(t, "for a in 127.0.0.1:3000 [::1]:3001 :3002; do exec {fd}< <(sleep 600 | probe serve tcp $a); read <&$fd; done; probe hello tcp localhost:3002").want(0)
		h.sh(t, "probe hello tcp 127.0.0.1:3000 && probe hello tcp 127.0.0.1:3001").want(0)
		h.sh(t, "probe hello tcp 127.0.0.1:3002 || probe hello tcp "+sites.Local4+":3000").want(1)
		h.sh(t, "dnsguard run -publish 3000 -- echo ran").want(125, "port 3000", "in use")
	})

	t.Run("-audit", func(t *testing.T) {
		h.sh(t, "dnsguard run -quiet -allow ok.example -audit log -- sh -c 'probe get https://ok.example/; ! probe lookup other.example'").want(0).wantNo(`"verdict"`, "blocked")
		h.sh(t, "cat log").want(0, `"protocol":"tls"`, `"host":"other.example"`, `"event":"traffic"`)
	})

	t.Run("-audit has a query that is still upstream at the end, whatever signals come", func(t *testing.T) {
		h.SetScript(func(*dns.Msg, *dns.Msg, bool) *dns.Msg { return nil })
		defer h.SetScript(nil)
		for host, signals := range map[string][]syscall.Signal{"late.example": nil, "later.example": {syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}} {
			s := h.startShell(t, "-audit late -rule 'timeout 1m'")
			s.do(t, "dig "+host+" &").want(0)
			rig.Eventually(t, "the query", func() bool { return h.asked(host) })
			first := descendants(s.id)[0]
			_, _ = io.WriteString(s.input, "exit 7\n")
			rig.Eventually(t, "the command to end", func() bool { return isDead(first) })
			rig.Eventually(t, "the guard to end", func() bool {
				for _, sig := range signals {
					_ = s.Cmd.Process.Signal(sig)
				}
				return s.Exited()
			})
			if log := read(t, h.home+"/late"); !strings.Contains(log, `"host":"`+host+`"`) || s.Cmd.ProcessState.ExitCode() != 7 {
				t.Errorf("%s: it ended with %v, and the log is:\n%s", host, s.Cmd.ProcessState, log)
			}
		}
	})

	t.Run("a proxy variable becomes via", func(t *testing.T) {
		squid := h.Squid(t, "http_access allow all")
		s := h.startShell(t, "-allow ok.example -host-port 11434", "HTTPS_PROXY=http://user:secret@"+squid.Addr, "http_proxy=http://"+squid.Addr, "NO_PROXY=lan.example")
		s.do(t, "env").want(0, "HTTPS_PROXY=http://127.0.0.1:1022", "no_proxy=lan.example,localhost").wantNo("secret", squid.Addr)
		// The first obeys the variable, and the second does not.
		s.do(t, "curl -sS https://ok.example/ && probe get https://ok.example/ && guardcheck -doctor").want(0)
		rig.Eventually(t, "two tunnels", func() bool { return strings.Count(squid.Log(), "CONNECT ok.example:443") == 2 })
		s.do(t, "curl -sS https://other.example/").want(56, "403")
		s.do(t, "probe send tcp "+squid.Addr+" 1").want(1, "refused")
		s.end(t).want(0, "-allow other.example")
		h.sh(t, "HTTPS_PROXY=http://user:secret@127.0.0.1:9 dnsguard run -- probe get https://ok.example/").want(1, "warning: Could not connect").wantNo("secret")
		if strings.Contains(squid.Log(), sites.Other) {
			t.Errorf("the other proxy was asked:\n%s", squid.Log())
		}
	})
}

func TestFromBlockedToAllowed(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "dig")
	greetOn(t, h.Listen(t, net.JoinHostPort(sites.SSHAddr, "22")))

	t.Run("the summary's flags allow what was blocked", func(t *testing.T) {
		const job = ` -- sh -c 'for a in ssh.example:22 10.9.0.7:7000; do probe hello tcp $a || s=1; done; for h in other.example db.corp.example; do probe get https://$h/ || s=1; done; exit $s'`
		greetOn(t, h.Listen(t, "10.9.0.7:7000"))
		const run = "dnsguard run -allow ssh.example -allow db.corp.example "
		r := h.sh(t, run+job).want(1, "dnsguard blocked 4 hosts:", "-allow ssh.example:22", "port_not_allowed")
		r.wantNo("lan.example")
		flags := regexp.MustCompile(`(?m) -(allow|rule) .*$`).FindAllString(r.Stderr, -1)
		h.sh(t, run+"-fail-on-block"+strings.Join(flags, "")+job).want(0).wantNo("blocked")
	})

	t.Run("the summary is short and inert", func(t *testing.T) {
		r := h.sh(t, `dnsguard run -allow ok.example -- dig +short '\027[2J.example' '\027[2J.example' $(seq -f n%g.example 100)`).want(0, "blocked 101 hosts", "and 71 more", "[2j.example")
		r.wantNo("\x1b")
	})

	t.Run("-fail-on-block and -quiet", func(t *testing.T) {
		const run = "dnsguard run -allow ok.example -allow gone.example -fail-on-block "
		h.sh(t, run+"-quiet -- sh -c 'probe lookup other.example; true'").want(1).wantNo("blocked")
		h.sh(t, run+"-- sh -c 'probe lookup other.example; exit 9'").want(9, "blocked 1 host:")
		// Neither a name that does not exist nor the stub's tries along its search list are blocks.
		h.sh(t, run+"-- sh -c 'probe lookup gone.example; RES_OPTIONS=ndots:5 getent hosts ok.example'").want(0).wantNo("blocked")
	})

	t.Run("-learn writes the rules of the next run", func(t *testing.T) {
		const job = ` -- sh -c 'probe get https://ok.example/ && probe hello tcp ssh.example:22 && probe hello tcp other.example:7000 && probe get https://other.example/ && ! probe lookup gone.example'`
		h.sh(t, "printf '# mine\nother.example' >rules; dnsguard run -learn rules"+job).want(0, "added 3 rules to rules")
		learned := read(t, h.home+"/rules")
		var rules []string
		for line := range strings.Lines(learned) {
			rule, _, _ := strings.Cut(line, "#")
			rules = append(rules, strings.Fields(rule)...)
		}
		if got := strings.Join(rules, " "); got != "other.example ok.example other.example:7000 ssh.example:22" || !strings.HasPrefix(learned, "# mine\n") {
			t.Errorf("it learned:\n%s", learned)
		}
		h.sh(t, "dnsguard run -allow-file rules"+job).want(0)
		h.sh(t, "dnsguard run -learn rules"+job).want(0, "added no rule")
		if again := read(t, h.home+"/rules"); again != learned {
			t.Errorf("a second run made it:\n%s", again)
		}
		h.sh(t, "dnsguard run -learn rules -- probe hello tcp ok.example:7000").want(0, "added 1 rule")
		if more := read(t, h.home+"/rules"); strings.Count(more, "chose these names") != 1 || strings.Contains(more, "unlisted") || !strings.Contains(more, "\nok.example:7000") {
			t.Errorf("a third run made it:\n%s", more)
		}
	})

	t.Run("-learn opens nothing private or denied", func(t *testing.T) {
		s := h.startShell(t, "-learn new -rule 'deny other.example' -rule 'allow_private db.corp.example:443 10.9.0.0/24'")
		s.do(t, "probe get https://db.corp.example/").want(0)
		for _, target := range []string{"db.corp.example:7000", "other.example:7000", sites.Shared4 + ":7000"} {
			s.do(t, "probe hello tcp "+target).want(1)
		}
		s.end(t).want(0, "added no rule")
	})

	t.Run("allow takes effect at once, although the command asked before", func(t *testing.T) {
		s := h.startShell(t, "-allow ssh.example -rule 'deny other.example github.com'")
		watch := rig.Spawn(t, h.command("exec dnsguard watch"))
		watch.Await(t, "Watching")
		// A client that caches the refusal keeps it for a second at most.
		if r := s.do(t, "dig +noall +authority ok.example"); !regexp.MustCompile(`\s[01]\s+IN\s+SOA\s.* [01]\n`).MatchString(r.Stdout) {
			t.Errorf("the refusal is %q", r.Stdout)
		}
		s.do(t, "probe hello tcp ssh.example:22").want(1)
		h.sh(t, "dnsguard allow ok.example 'bad name'").want(1, "bad name")
		h.sh(t, "dnsguard allow ok.example other.example").want(1, "other.example would stay blocked", "deny other.example")
		s.do(t, "probe get https://ok.example/").want(1)

		h.sh(t, "dnsguard allow ok.example ssh.example:22 '*.example' db.corp.example @github").want(0)
		// The address is the one from before, with no new query.
		s.do(t, "probe hello tcp "+sites.SSHAddr+":22 && probe get https://ok.example/").want(0)
		s.do(t, "probe lookup other.example || probe lookup db.corp.example").want(1)
		s.end(t).want(0, "blocked 2 hosts").wantNo("ok.example", "ssh.example")
		rig.Eventually(t, "watch to end with the sandbox", watch.Exited)
		if out := watch.Output(); !regexp.MustCompile(`(?s)deny +tcp +ssh.example:22 +port_not_allowed\n.*allow +tls +ok.example:443`).MatchString(out) || strings.Contains(out, "\x1b") {
			t.Errorf("watch printed:\n%s", out)
		}
	})

	t.Run("allow opens no port of a private host", func(t *testing.T) {
		s := h.startShell(t, "-rule 'allow_private db.corp.example:443 10.9.0.0/24'")
		h.sh(t, "dnsguard allow db.corp.example:7000").want(1, "would stay blocked", "add port 7000")
		h.sh(t, "dnsguard allow db.corp.example:443 '**.example:7000'").want(0)
		s.do(t, "probe get https://db.corp.example/ && probe hello tcp ok.example:7000").want(0)
		s.do(t, "probe hello tcp db.corp.example:7000").want(1)
		s.end(t).want(0)
	})

	t.Run("with several sandboxes, allow lists them", func(t *testing.T) {
		h.sh(t, "dnsguard allow ok.example").want(1, "no \"dnsguard run\"")
		first, second := h.startShell(t, "-allow ssh.example"), h.startShell(t, "-allow ssh.example")
		h.sh(t, "dnsguard allow ok.example").want(1, fmt.Sprint("-id ", first.id), fmt.Sprint("-id ", second.id), "bash --norc")
		h.sh(t, fmt.Sprint("dnsguard allow ok.example -id ", second.id)).want(0)
		first.do(t, "probe lookup ok.example").want(1)
		second.do(t, "probe lookup ok.example").want(0)
	})
}

func TestReadmeExampleNeedsNoNetwork(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "curl")
	rig.Must(t, "ip", "link", "set", "eth0", "down")
	example := regexp.MustCompile("(?m)^\\$ (dnsguard run .*)\n([^$`]*)").FindStringSubmatch(read(t, rig.Root()+"/README.md"))
	if example == nil {
		t.Fatal("the README has no example")
	}
	if r := h.sh(t, example[1]); r.Stdout+r.Stderr != example[2] {
		t.Errorf("it printed:\n%s%s\nbut the README shows:\n%s", r.Stdout, r.Stderr, example[2])
	}
}
