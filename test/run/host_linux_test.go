package run

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
	"github.com/dnsguard/dnsguard/test/sites"
)

// user is who runs the sandboxes.
const user = 61234

// host is the test's namespace, set up as a user's machine. Its /run, /tmp, resolver and network are the test's own.
type host struct {
	*sites.World
	home string // the user's, and the working directory of every command
	env  []string
}

// newHost returns nil unless the test is running in its own namespace. See rig.InNamespace.
func newHost(tb testing.TB) *host {
	tb.Helper()
	if t, ok := tb.(*testing.T); ok {
		t.Parallel()
	}
	if !rig.InNamespace(tb) {
		return nil
	}
	hideTmp(tb)
	h := &host{World: sites.New(tb), home: sites.OpenDir(tb)}
	rig.Overlay(tb, "/etc/resolv.conf", "nameserver "+sites.Resolver+"\nsearch lan.example\n")
	rig.Overlay(tb, "/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
	rig.Overlay(tb, "/etc/passwd", read(tb, "/etc/passwd")+fmt.Sprintf("agent:x:%d:%[1]d::%s:/bin/bash\n", user, h.home))
	resolver, _ := filepath.EvalSymlinks("/etc/resolv.conf")
	content := read(tb, resolver)
	rig.Must(tb, "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
	if strings.HasPrefix(resolver, "/run/") {
		rig.Must(tb, "mkdir", "-p", filepath.Dir(resolver))
		rig.WriteFile(tb, "/", resolver, content)
	}
	rig.Must(tb, "chown", strconv.Itoa(user)+":"+strconv.Itoa(user), h.home)
	rig.Must(tb, "chmod", "755", h.home)

	bin := sites.OpenDir(tb)
	rig.Must(tb, "env", "CGO_ENABLED=0", "go", "build", "-C", rig.Root(), "-ldflags=-s -w", "-o", bin, "./test/run/probe")
	h.env = append(h.Env(), "HOME="+h.home, "LANG=C.UTF-8", "PATH="+rig.BinDir(tb)+":"+bin+":/usr/bin:/bin:/usr/sbin:/sbin:"+os.Getenv("PATH"))
	return h
}

// hideTmp leaves in sight of the machine's /tmp only what the test is run from, since sandboxes make folders there.
func hideTmp(tb testing.TB) {
	tb.Helper()
	old, err := os.Open("/tmp")
	if err != nil {
		tb.Fatal(err)
	}
	defer old.Close()
	named := strings.Join(append(os.Environ(), rig.Root(), os.Args[0]), ":")
	rig.Must(tb, "mount", "-t", "tmpfs", "tmpfs", "/tmp")
	for _, name := range regexp.MustCompile(`[=:]/tmp/([^/:]+)`).FindAllStringSubmatch(named, -1) {
		from, to := fmt.Sprintf("/proc/self/fd/%d/%s", old.Fd(), name[1]), "/tmp/"+name[1]
		if info, err := os.Stat(from); err != nil || !info.IsDir() || name[1] == fmt.Sprint("tmux-", os.Getuid()) || os.Mkdir(to, 0o755) != nil {
			continue
		}
		if err := syscall.Mount(from, to, "", syscall.MS_BIND|syscall.MS_REC, ""); err != nil {
			tb.Fatal(err)
		}
	}
}

// command returns a line of bash for the user to run, in a session of its own with no terminal.
func (h *host) command(line string, env ...string) *exec.Cmd {
	cmd := exec.Command("/bin/bash", "--norc", "-c", line)
	cmd.Dir, cmd.Env = h.home, slices.Concat(h.env, env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}, Setsid: true, Pdeathsig: syscall.SIGKILL}
	return cmd
}

func asRoot(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.Credential = nil
	return cmd
}

// result is how a command ended.
type result struct {
	rig.Result
	tb   testing.TB
	line string
}

func finish(tb testing.TB, cmd *exec.Cmd) result {
	tb.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](cmd.Stdout, &stdout), &stderr
	process := rig.Spawn(tb, cmd)
	rig.Eventually(tb, cmd.String(), process.Exited)
	return result{rig.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}, tb, cmd.Args[len(cmd.Args)-1]}
}

// sh runs a line of bash as the user.
func (h *host) sh(tb testing.TB, line string, env ...string) result {
	tb.Helper()
	return finish(tb, h.command(line, env...))
}

// want checks the exit code, and that each text is in one of the outputs.
func (r result) want(code int, texts ...string) result {
	r.tb.Helper()
	missing := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(r.Stdout+r.Stderr, text) })
	if r.Code != code || len(missing) > 0 {
		r.tb.Errorf("%s\nexit %d, want %d; missing %q in:\n%s%s", r.line, r.Code, code, missing, r.Stdout, r.Stderr)
	}
	return r
}

func (r result) wantNo(texts ...string) {
	r.tb.Helper()
	for _, text := range texts {
		if strings.Contains(r.Stdout+r.Stderr, text) {
			r.tb.Errorf("%s\nprinted %q:\n%s%s", r.line, text, r.Stdout, r.Stderr)
		}
	}
}

// shell is a sandbox that runs lines one by one.
type shell struct {
	*rig.Process
	input io.WriteCloser
	id    int
}

func (h *host) startShell(tb testing.TB, flags string, env ...string) *shell {
	tb.Helper()
	cmd := h.command("exec dnsguard run "+flags+" -- bash --norc", env...)
	input, err := cmd.StdinPipe()
	if err != nil {
		tb.Fatal(err)
	}
	s := &shell{Process: rig.Spawn(tb, cmd), input: input, id: cmd.Process.Pid}
	s.do(tb, "true").want(0)
	return s
}

// do runs a line inside. All that it prints is in Stdout.
func (s *shell) do(tb testing.TB, line string) result {
	tb.Helper()
	seen := len(s.Output())
	mark := fmt.Sprintf(" ended %d\n", seen)
	_, _ = fmt.Fprintf(s.input, "{ %s\n} 2>&1 </dev/null; printf '\\n%%d%s' $?\n", line, mark)
	s.Await(tb, mark)
	out, _, _ := strings.Cut(s.Output()[seen:], mark)
	at := strings.LastIndexByte(out, '\n')
	code, _ := strconv.Atoi(out[at+1:])
	return result{rig.Result{Stdout: out[:at], Code: code}, tb, line}
}

// end lets the shell exit, and returns what was printed after its last line.
func (s *shell) end(tb testing.TB) result {
	tb.Helper()
	seen := len(s.Output())
	_, _ = io.WriteString(s.input, "exit 0\n")
	rig.Eventually(tb, "the sandbox to end", s.Exited)
	return result{rig.Result{Stderr: s.Output()[seen:], Code: s.Cmd.ProcessState.ExitCode()}, tb, "the end"}
}

// greeter is a server of the test's that says hello, and counts its clients.
type greeter struct {
	net.Listener
	clients atomic.Int64
}

func greet(tb testing.TB, network, addr string) *greeter {
	tb.Helper()
	listener, err := net.Listen(network, addr)
	if err != nil {
		tb.Fatal(err)
	}
	if network == "unix" {
		_ = os.Chmod(addr, 0o777)
	}
	return greetOn(tb, listener)
}

func greetOn(tb testing.TB, listener net.Listener) *greeter {
	g := &greeter{Listener: listener}
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			g.clients.Add(1)
			_, _ = io.WriteString(conn, "hello\n")
			_ = conn.Close()
		}
	}()
	return g
}

func read(tb testing.TB, path string) string {
	tb.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return string(content)
}

// asked reports whether a query for name has reached the world's resolver.
func (h *host) asked(name string) bool {
	for _, query := range h.Queries() {
		if strings.HasPrefix(strings.ToLower(query.Question[0].Name), name+".") {
			return true
		}
	}
	return false
}

// descendants returns the processes below pid, parents first.
func descendants(pid int) (all []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

// state returns the letter that ps shows for a process, or "" if there is none.
func state(pid int) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(text), ") ")
	return rest[:min(1, len(rest))]
}

func isDead(pid int) bool { return state(pid) == "" || state(pid) == "Z" }
