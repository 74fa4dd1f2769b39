package ship

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

// gitDir holds the test host's repository, and what its clients need to trust it and to log in.
const gitDir = "/run/git"

// agentEnv is the environment of a pod's programs. It names no proxy.
var agentEnv = []string{
	"PATH=/usr/bin:/bin:/usr/sbin:/sbin", "HOME=/nonexistent", "CURL_CA_BUNDLE=" + gitDir + "/ca.pem", "GIT_SSL_CAINFO=" + gitDir + "/ca.pem",
	"GIT_SSH_COMMAND=ssh -F /dev/null -i " + gitDir + "/client -o BatchMode=yes -o UserKnownHostsFile=" + gitDir + "/known_hosts",
}

// slowPage sends its first line at once, and its last when the test says so.
var slowPage = make(chan string)

// serveGit serves one repository over HTTPS and SSH, under every name of the public test host.
func serveGit(t *testing.T) {
	t.Helper()
	rig.Must(t, "sh", "-ec", fmt.Sprintf(`
mkdir -p %[1]s /run/sshd
cd %[1]s
git init -q work
echo cloned >work/README
git -C work add README
git -C work -c user.name=test -c user.email=test@example.com commit -qm first
git clone -q --bare work repo.git
git -C repo.git update-server-info
ssh-keygen -q -t ed25519 -N '' -f host
ssh-keygen -q -t ed25519 -N '' -f client
echo "*.example.com $(cat host.pub)" >known_hosts
chown %[2]d client`, gitDir, nobody))
	sshd, err := exec.LookPath("sshd")
	check(t, err)
	rig.Spawn(t, exec.Command(sshd, "-D", "-e", "-f", "/dev/null", "-h", gitDir+"/host", "-o", "ListenAddress="+publicHost, "-o", "StrictModes=no",
		"-o", "AuthorizedKeysFile="+gitDir+"/client.pub", "-o", "UsePAM=yes", "-o", "ForceCommand=git upload-pack "+gitDir+"/repo.git")).Await(t, "Server listening")

	pages := http.NewServeMux()
	pages.Handle("/", http.FileServer(http.Dir(gitDir)))
	pages.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "first\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case last := <-slowPage:
			_, _ = io.WriteString(w, last)
		case <-r.Context().Done():
		}
	})
	listener, err := net.Listen("tcp", publicHost+":443")
	check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: pages}}
	server.StartTLS() // Its certificate is for *.example.com.
	t.Cleanup(server.Close)
	rig.WriteFile(t, gitDir, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
}

func (s *sandbox) shell(script string) *exec.Cmd {
	cmd := s.command("sh", "-ec", script)
	cmd.Dir, cmd.Env = "/", agentEnv
	return cmd
}

func (s *sandbox) must(t *testing.T, script string) string {
	t.Helper()
	out, err := s.shell(script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s in %s: %v\n%s", script, s.name, err, out)
	}
	return string(out)
}

func (s *sandbox) wantFailure(t *testing.T, script, message string) {
	t.Helper()
	if out, err := s.shell(script).CombinedOutput(); err == nil || !strings.Contains(string(out), message) {
		t.Errorf("%s in %s: want a failure with %q, got %v\n%s", script, s.name, message, err, out)
	}
}

// await waits until a script succeeds.
func (s *sandbox) await(t *testing.T, script string) {
	t.Helper()
	eventually(t, script, func() bool { return s.shell(script).Run() == nil })
}

// agentScript is an agent's day: what it may do must work, and curl's exit code says how each other try failed.
const agentScript = `
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT
git clone -q https://git.example.com/repo.git https
git clone -q ssh://root@git.example.com/repo.git ssh
cat https/README ssh/README
try() { what=$1; shift; curl -sS --max-time 30 -o /dev/null "$@" 2>/dev/null || echo "$what $?"; }
try neighbour https://neighbour.example.com/
try neighbour-by-gateway --connect-to ::git.example.com: https://neighbour.example.com/
try address --resolve git.example.com:443:` + publicHost + ` https://git.example.com/
try address-by-gateway --insecure https://` + serviceAddr + `/
try other-team https://b.example.com/
try other-team-by-gateway --connect-to ::git.example.com: https://b.example.com/
`

// The codes: 6, the name does not resolve; 7, no connection; 35, the TLS handshake was refused.
const agentsDay = `cloned
cloned
neighbour 6
neighbour-by-gateway 35
address 7
address-by-gateway 35
other-team 6
other-team-by-gateway 35
`

// startTeams labels two namespaces, whose owners then write a policy each. It returns a pod of the first.
func (in *installation) startTeams(t *testing.T) *sandbox {
	t.Helper()
	for _, team := range []string{"team-a", "team-b"} {
		ownNamespace(t, team)
		kubectl(t, "label", "namespace", team, "dnsguard=agents")
	}
	applyPolicy(t, "team-a", "coders", `{podSelector: {matchLabels: {role: coder}}, allow: ["git.example.com:22,443"]}`)
	applyPolicy(t, "team-b", "all", `{allow: [b.example.com]}`)
	coder := pod{"team-a", "coder", "10.244.2.1", map[string]string{"role": "coder"}}
	coder.schedule(t)
	inside := coder.attach(t)
	programNetwork(t, in.replicas[0], in.replicas[1])
	inside.await(t, "curl -fsS https://git.example.com/")
	return inside
}

func (in *installation) testGateway(t *testing.T, coder *sandbox) {
	if got := coder.must(t, agentScript); got != agentsDay {
		t.Errorf("got:\n%s\nwant:\n%s", got, agentsDay)
	}
	t.Run("one replica answered, and the other carried the connections", func(t *testing.T) {
		awaitAudit(t, in.guards[0], auditLine{"allow", git, "team-a/coder", "teams"})
		awaitAudit(t, in.guards[1], auditLine{"deny", "b.example.com", "team-a/coder", "teams"})
		in.guards[1].Await(t, `"protocol":"tcp"`)
		wantText(t, in.guards[1].Output(), `"protocol":"tls"`, "EgressPolicy/team-a/coders")
		if strings.Contains(in.guards[0].Output(), `"protocol"`) {
			t.Error("the first replica got a connection")
		}
	})
	t.Run("the proxy goes by the same policy", func(t *testing.T) {
		const proxied = "curl -fsS --proxy http://" + serviceAddr + ":3128 "
		coder.must(t, proxied+"https://git.example.com/")
		coder.wantFailure(t, proxied+"https://b.example.com/", "403")
	})
}

// testDraining stops the replica that carries a download.
func (in *installation) testDraining(t *testing.T, coder *sandbox) {
	download := rig.Spawn(t, coder.shell("curl -fsS --no-buffer https://git.example.com/slow"))
	download.Await(t, "first")
	replica := in.guards[1]
	check(t, replica.Cmd.Process.Signal(syscall.SIGTERM))
	eventually(t, "the replica to take no more connections", func() bool { return coder.shell("curl -fsS https://git.example.com/").Run() != nil })
	if replica.Exited() {
		t.Fatal("the replica did not wait for its connection")
	}
	slowPage <- "last\n"
	download.Await(t, "last")
	rig.Eventually(t, "the replica to end with its last connection", replica.Exited)
	if code := replica.Cmd.ProcessState.ExitCode(); code != 0 {
		t.Errorf("the replica ended with %d", code)
	}
}
