package ship

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

const image = "localhost/dnsguard:test"

var commands = []string{"dnsguard", "guardcheck", "guardfetch"}

// podman keeps its images and containers on the namespace's own /run.
func podman(args ...string) []string {
	return append([]string{"--root=/run/store", "--runroot=/run/state", "--tmpdir=/run/libpod", "--storage-driver=vfs",
		"--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"}, args...)
}

// buildImage builds the Dockerfile. Its first stage needs a registry, so a directory
// stands in for it, made from the rig's binaries by the script that the stage runs.
func buildImage(t *testing.T) {
	t.Helper()
	stage := t.TempDir()
	bin := filepath.Join(stage, "rootfs/usr/local/bin")
	check(t, os.MkdirAll(bin, 0o755))
	for _, command := range commands {
		rig.Must(t, "cp", rig.Binary(t, command), bin)
	}
	rig.Must(t, deploy("image/rootfs.sh"), filepath.Join(stage, "rootfs"))
	rig.Must(t, "podman", podman("build", "--pull=never", "--network=none", "--build-context=build="+stage, "--tag="+image, rig.Root())...)
}

// container is what Kubernetes and Compose both say of a container.
type container struct {
	user            string
	capAdd, capDrop []string
	noNewPrivileges bool
	readOnly        bool
}

// run returns podman's arguments for running the container on a network.
func (c container) run(network string, rest ...string) []string {
	args := []string{"run", "--rm", "--pull=never", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024", "--no-hosts",
		"--network=" + network, "--volume=/etc/resolv.conf:/etc/resolv.conf:ro", "--http-proxy=false"}
	if c.user != "" {
		args = append(args, "--user="+c.user)
	}
	for _, name := range c.capDrop {
		args = append(args, "--cap-drop="+name)
	}
	for _, name := range c.capAdd {
		args = append(args, "--cap-add="+name)
	}
	if c.noNewPrivileges {
		args = append(args, "--security-opt=no-new-privileges")
	}
	if c.readOnly {
		args = append(args, "--read-only", "--read-only-tmpfs=false")
	}
	return podman(append(args, rest...)...)
}

// runningGuard is a container of the image.
type runningGuard struct {
	*rig.Process
	name string
}

func (c container) start(t *testing.T, network string, options ...string) runningGuard {
	t.Helper()
	name := "dnsguard-" + rand.Text()
	g := runningGuard{rig.Spawn(t, exec.Command("podman", c.run(network, append(options, "--name="+name, image)...)...)), name}
	t.Cleanup(func() {
		rig.Run(t, "", "podman", podman("kill", name)...)
		rig.Eventually(t, "the container to end", g.Exited)
	})
	return g
}

// wantStatus checks fields of the guard's /proc/PID/status.
func (g runningGuard) wantStatus(t *testing.T, want map[string]string) {
	t.Helper()
	pid := strings.TrimSpace(rig.Must(t, "podman", podman("inspect", "--format={{.State.Pid}}", g.name)...))
	status := read(t, "/proc/"+pid+"/status")
	for field, value := range want {
		if got := regexp.MustCompile(`(?m)^` + field + `:\s+(\S+)`).FindStringSubmatch(status)[1]; got != value {
			t.Errorf("%s is %s, want %s", field, got, value)
		}
	}
}

// shell runs a script with this machine's programs, such as curl, in the container.
func (c container) shell(t *testing.T, network, script string) string {
	t.Helper()
	root := t.TempDir()
	check(t, os.Chmod(root, 0o755))
	var args []string
	for _, dir := range []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"} {
		if _, err := os.Stat(dir); err == nil {
			args = append(args, "--volume="+dir+":"+dir+":ro")
		}
	}
	return rig.Must(t, "podman", c.run(network, append(args, "--rootfs", root, "/bin/sh", "-c", script)...)...)
}
