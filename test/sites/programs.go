//go:build linux

package sites

import (
	"fmt"
	"net"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

// Readme is the content of the file README in the repository of Git.
const Readme = "cloned\n"

// Git serves a repository at /repo.git of every site, and returns its path, for a clone over SSH.
func (w *World) Git(tb testing.TB) string {
	tb.Helper()
	rig.Need(tb, "git")
	root := tb.TempDir()
	repo := filepath.Join(root, "repo.git")
	rig.Must(tb, "git", "init", "--quiet", repo)
	rig.WriteFile(tb, repo, "README", Readme)
	rig.Must(tb, "git", "-C", repo, "add", "README")
	rig.Must(tb, "git", "-C", repo, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "--quiet", "-m", "Start")
	w.Mux.Handle("/repo.git/", &cgi.Handler{
		Path: filepath.Join(strings.TrimSpace(rig.Must(tb, "git", "--exec-path")), "git-http-backend"),
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"},
	})
	return repo
}

// SSH is a running OpenSSH server that lets root in with one key.
type SSH struct {
	Key string // the client's private key, which only root may read
}

// SSH starts OpenSSH on ports 22 and 443 of SSHHost, and on port 22 of the shared IPv4 address.
func (w *World) SSH(tb testing.TB) *SSH {
	tb.Helper()
	rig.Need(tb, "ssh", "ssh-keygen", "sshd")
	sshd, _ := exec.LookPath("sshd")
	dir := tb.TempDir()
	for _, key := range []string{"host", "client"} {
		rig.Must(tb, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key))
	}
	config := rig.WriteFile(tb, dir, "sshd_config", fmt.Sprintf(`ListenAddress %[1]s:22
ListenAddress %[1]s:443
ListenAddress %[2]s:22
HostKey %[3]s/host
AuthorizedKeysFile %[3]s/client.pub
StrictModes no
PasswordAuthentication no
PermitUserRC no
PidFile none
SetEnv HOME=%[3]s
`, SSHAddr, Shared4, dir))
	// sshd wants the directory /run/sshd, which it gets in a mount namespace of its own.
	cmd := exec.Command("unshare", "--mount", "sh", "-c", `mount -t tmpfs tmpfs /run && mkdir /run/sshd && exec "$@"`, "sh", sshd, "-D", "-e", "-f", config)
	process := w.Spawn(tb, cmd)
	for _, listener := range []string{SSHAddr + " port 22.", SSHAddr + " port 443.", Shared4 + " port 22."} {
		process.Await(tb, "Server listening on "+listener)
	}
	return &SSH{Key: filepath.Join(dir, "client")}
}

// Command returns the ssh command with the options that log in, and no host yet. No word has a space.
func (s *SSH) Command() []string {
	return strings.Fields("ssh -F /dev/null -l root -i " + s.Key +
		" -o BatchMode=yes -o IdentityAgent=none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR")
}

// Spawn starts a program in the world, which ends with the test.
func (w *World) Spawn(tb testing.TB, cmd *exec.Cmd) (process *rig.Process) {
	tb.Helper()
	if cmd.Err != nil {
		tb.Fatal(cmd.Err)
	}
	w.Do(func() { process = rig.Spawn(tb, cmd) })
	return process
}

// Squid is Debian's Squid, with no cache, on the loopback of the test's namespace.
type Squid struct {
	*rig.Process
	Addr string
	log  string
}

// Squid starts a Squid that asks the world's resolver. Its config ends with rules, such as
// "http_access allow all". A wrapper, such as "taskset" with its arguments, is put before the program.
func (w *World) Squid(tb testing.TB, rules string, wrapper ...string) *Squid {
	tb.Helper()
	rig.Need(tb, "squid")
	dir := OpenDir(tb)
	s := &Squid{Addr: rig.FreeAddr(tb), log: filepath.Join(dir, "access.log")}
	config := rig.WriteFile(tb, dir, "squid.conf", fmt.Sprintf(`http_port %s
dns_nameservers %s
hosts_file none
visible_hostname squid.test
pid_filename none
access_log stdio:%s
cache_log /dev/null
cache deny all
pinger_enable off
shutdown_lifetime 0
%s
`, s.Addr, Resolver, s.log, rules))
	_, port, _ := net.SplitHostPort(s.Addr)
	args := append(wrapper[:len(wrapper):len(wrapper)], "squid", "-N", "-d", "1", "-n", "test"+port, "-f", config)
	s.Process = rig.Spawn(tb, exec.Command(args[0], args[1:]...))
	s.Await(tb, "Accepting HTTP Socket connections")
	tb.Cleanup(func() { s.Stop(tb) })
	return s
}

// Log returns Squid's access log so far.
func (s *Squid) Log() string {
	text, _ := os.ReadFile(s.log)
	return string(text)
}
