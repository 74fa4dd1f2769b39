package run

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

func TestCommandKeepsWhatItHad(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	t.Run("user, folder, environment, arguments and limits", func(t *testing.T) {
		const show = ` bash -c 'id -u; id -g; pwd; umask; ulimit -n; env -u _ -u SHLVL | sort; printf "%q\n" "$@"; grep -E "SigIgn|SigBlk" /proc/self/status' - '' -allow $'\xff\n'`
		const prepare = `mkdir -p 'a b'; cd 'a b'; umask 027; ulimit -Sn 900; trap '' HUP; export ODD=$'\xfe=\n' GOMAXPROCS=7;`
		if plain, confined := h.sh(t, prepare+show).want(0), h.sh(t, prepare+"dnsguard run --"+show).want(0); plain.Result != confined.Result {
			t.Errorf("with no sandbox:\n%+v\nin one:\n%+v", plain.Result, confined.Result)
		}
	})

	t.Run("exit status", func(t *testing.T) {
		h.sh(t, "dnsguard run -- sh -c 'exit 42'").want(42)
		h.sh(t, "dnsguard run -- no-such-program").want(127, "no-such-program")
		h.sh(t, "dnsguard run -- /etc/passwd").want(126, "permission denied")
		h.sh(t, "echo 'exit 7' >script; chmod +x script; dnsguard run ./script").want(7)
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGPIPE} {
			cmd := h.command(fmt.Sprintf("ulimit -c 0; exec dnsguard run -- sh -c 'kill -%d $$'", sig))
			r := finish(t, cmd)
			if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != sig || r.Stderr != "" {
				t.Errorf("%v: it ended with %v\n%s", sig, cmd.ProcessState, r.Stderr)
			}
		}
	})

	t.Run("each signal arrives once", func(t *testing.T) {
		p := rig.Spawn(t, h.command("exec dnsguard run -- probe signals"))
		p.Await(t, "waiting\n")
		guard, group, want := p.Cmd.Process.Pid, -p.Cmd.Process.Pid, "waiting\n"
		for i, send := range []struct {
			to   int
			sig  syscall.Signal
			name string
		}{{group, syscall.SIGINT, "SIGINT"}, {guard, syscall.SIGUSR1, "SIGUSR1"}, {guard, syscall.SIGINT, "SIGINT"}, {group, syscall.SIGHUP, "SIGHUP"}, {guard, syscall.SIGUSR2, "SIGUSR2"}} {
			_ = syscall.Kill(send.to, send.sig)
			want += fmt.Sprintln(i+1, send.name)
			p.Await(t, want)
		}
		if code := p.Stop(t); code != 0 || p.Output() != want+"ok\n" {
			t.Errorf("exit %d:\n%s", code, p.Output())
		}
	})

	t.Run("standard streams pass untouched", func(t *testing.T) {
		sent := make([]byte, 4<<20)
		_, _ = rand.Read(sent)
		cmd := h.command("dnsguard run -allow ok.example -rule 'audit stdout' -- sh -c 'probe lookup other.example >/dev/null; cat'")
		cmd.Stdin = bytes.NewReader(sent)
		if r := finish(t, cmd).want(0); r.Stdout != string(sent) {
			t.Errorf("%d bytes went in, and %d others came out", len(sent), len(r.Stdout))
		}
		h.sh(t, "dnsguard run -- yes | head -n 1; echo ${PIPESTATUS[0]}").want(0, "y\n141\n")
	})

	t.Run("an MCP server on a socket pair, as Node starts it", func(t *testing.T) {
		pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		ours, theirs := os.NewFile(uintptr(pair[0]), "host"), os.NewFile(uintptr(pair[1]), "server")
		defer ours.Close()
		cmd := h.command("exec dnsguard run -allow ok.example -- guardfetch")
		cmd.Stdin, cmd.Stdout = theirs, theirs
		server := rig.Spawn(t, cmd)
		_ = theirs.Close()
		replies := bufio.NewScanner(ours)
		for _, step := range [][2]string{
			{`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`, "serverInfo"},
			{`{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"fetch","arguments":{"url":"https://ok.example/"}}}`, "site ok.example"},
		} {
			_, _ = fmt.Fprintln(ours, step[0])
			if replies.Scan(); !json.Valid(replies.Bytes()) || !strings.Contains(replies.Text(), step[1]) {
				t.Fatalf("the reply is %q", replies.Text())
			}
		}
		_ = syscall.Shutdown(pair[0], syscall.SHUT_WR)
		rig.Eventually(t, "the server to end with its input", server.Exited)
	})

	t.Run("the last bytes of a command reach their peer", func(t *testing.T) {
		const size = 3_000_000
		want := func(conn net.Conn, err error) {
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if n, err := io.Copy(io.Discard, conn); n != size {
				t.Errorf("%d bytes arrived at %s: %v", n, conn.LocalAddr(), err)
			}
		}
		local, err := net.Listen("tcp", "127.0.0.1:7001")
		if err != nil {
			t.Fatal(err)
		}
		defer local.Close()
		for host, listener := range map[string]net.Listener{"ok.example": h.Listen(t, sites.Shared4+":7001"), "localhost": local} {
			rig.Spawn(t, h.command(fmt.Sprintf("exec dnsguard run -allow ok.example:7001 -host-port 7001 -- probe send tcp4 %s:7001 %d", host, size)))
			_ = listener.(*net.TCPListener).SetDeadline(time.Now().Add(rig.Patience))
			want(listener.Accept())
		}
		rig.Spawn(t, h.command(fmt.Sprint("exec dnsguard run -publish 7002 -- probe answer 127.0.0.1:7002 ", size))).Await(t, "serving")
		want(net.Dial("tcp", "127.0.0.1:7002"))
	})

	t.Run("fifty at once", func(t *testing.T) {
		// None asks before all have started, and each has a policy of its own.
		r := h.sh(t, `mkdir up; mkfifo go; for i in $(seq 50); do
				host=ok.example; other=other.example; ((i % 2)) || { host=other.example; other=ok.example; }
				dnsguard run -quiet -allow $host -- sh -c "exec 3<>go; touch up/$i; read x <&3; ! probe get https://$other/ >/dev/null && probe get https://$host/" &
			done
			until [ $(ls up | wc -l) = 50 ]; do sleep 0.1; done; seq 50 >go; wait`).want(0)
		if strings.Count(r.Stdout, "site ok.example") != 25 || strings.Count(r.Stdout, "site other.example") != 25 {
			t.Errorf("%s%s", r.Stdout, r.Stderr)
		}
	})
}

func TestWhereItRuns(t *testing.T) {
	h := newHost(t)
	if h == nil {
		return
	}
	rig.Need(t, "bwrap", "curl")
	const (
		run   = " dnsguard run -allow ok.example:443,7000 -- "
		check = ` sh -c 'probe get https://ok.example/ && probe hello tcp ok.example:7000 && ! probe get https://other.example/ && ! probe hello tcp 10.9.0.5:7000'`
		bwrap = " bwrap --ro-bind / / --dev /dev --unshare-user --unshare-pid --proc /proc "
	)
	t.Run("around and inside bwrap, and inside itself", func(t *testing.T) {
		for _, line := range []string{run + bwrap, bwrap + run, run + "dnsguard run -rule 'ports 443,7000' --"} {
			h.sh(t, line+check).want(0)
		}
		h.sh(t, run+bwrap+"--unshare-net echo own network").want(0, "own network")
	})

	t.Run("as root", func(t *testing.T) {
		// The second is a privileged container's world, and the third has the capabilities of Docker's default.
		for _, wrapper := range []string{"", "unshare --pid --fork --mount-proc --ipc --uts", "setpriv --bounding-set=-all,+chown,+dac_override,+setuid,+setgid,+setfcap,+setpcap"} {
			finish(t, asRoot(h.command(wrapper+run+check))).want(0)
			finish(t, asRoot(h.command(wrapper+run+`sh -c 'id -u; grep -c "Cap.*0000000000000000" /proc/self/status; ! umount /run && ! ip link set lo down && ! probe trace 1'`))).want(0, "0\n5\n")
		}
		h.sh(t, "unshare -Ur"+run+check).want(0)
	})

	t.Run("with resolv.conf a link into /run, which the host replaces", func(t *testing.T) {
		line := `mkdir /run/resolve /run/etc; cp /etc/resolv.conf /run/resolve/conf; cp -a /etc/{passwd,nsswitch.conf,alternatives} /run/etc; mount --bind /run/etc /etc
			ln -s ../run/resolve/conf /etc/resolv.conf; mkfifo up go
			{ read <up; cp /run/resolve/conf /run/resolve/new; mv /run/resolve/new /run/resolve/conf; echo >go; } &` +
			run + `sh -c 'grep lan.example /etc/resolv.conf && echo >up && read x <go && getent hosts ok.example && ! getent hosts other.example'`
		finish(t, asRoot(h.command(`unshare --mount bash -c "$LINE"`, "LINE="+line))).want(0)
	})

	t.Run("both families, on a host that has both or one", func(t *testing.T) {
		both := run + `sh -c 'for v in 4 6; do curl -sS -$v https://ok.example/ && probe hello tcp$v ok.example:7000 || exit; done; getent ahostsv4 ok.example && getent ahostsv6 ok.example'`
		h.sh(t, both).want(0, sites.Shared4, sites.Shared6)
		h.sh(t, "probe without ipv6"+run+check).want(0)

		rig.Must(t, "ip", "-6", "route", "del", "default")
		h.sh(t, both).want(0)
		rig.Must(t, "ip", "-6", "route", "add", "default", "via", "fd44::1")
		rig.Must(t, "ip", "route", "replace", sites.Resolver, "via", "10.244.0.1")
		rig.Must(t, "ip", "route", "del", "default")
		h.sh(t, both).want(0)
	})
}
