package ship

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestPackages(t *testing.T) {
	rig.Need(t, "dpkg-deb", "systemd-analyze", "setpriv", "sha256sum", "tar", "dig")
	if !isolate(t) {
		return
	}
	// /run is the namespace's own, and open to the service's user.
	const version, out, root = "9.8.7-rc.1", "/run/dist", "/run/unpacked"
	// Without -trimpath the build shares its cache with the rig's.
	rig.Must(t, "env", "VERSION=v"+version, "OUT="+out, "BUILD_FLAGS=", deploy("package.sh"), "linux/"+runtime.GOARCH)
	t.Chdir(out)
	rig.Must(t, "sha256sum", "--check", "SHA256SUMS")

	t.Run("the archive", func(t *testing.T) {
		name := "dnsguard_" + version + "_linux_" + runtime.GOARCH
		rig.Must(t, "tar", "-xzf", name+".tar.gz")
		for _, command := range commands {
			wantText(t, rig.Must(t, filepath.Join(out, name, command), "-version"), version)
		}
		wantText(t, read(t, name+"/LICENSES.txt"), "==== github.com/coredns/coredns\n")
	})

	deb := "dnsguard_" + version + "_" + runtime.GOARCH + ".deb"
	rig.Must(t, "dpkg-deb", "--raw-extract", deb, root)
	wantText(t, read(t, root+"/DEBIAN/control"), "Version: 9.8.7~rc.1\n")
	wantText(t, read(t, root+"/DEBIAN/conffiles"), "/etc/dnsguard/Corefile\n")
	unit := strings.NewReplacer("/usr/bin/", root+"/usr/bin/", "/etc/dnsguard", root+"/etc/dnsguard").
		Replace(read(t, root+"/lib/systemd/system/dnsguard.service"))

	t.Run("the unit is valid and hardened", func(t *testing.T) {
		path := rig.WriteFile(t, t.TempDir(), "dnsguard.service", unit)
		if r := rig.Run(t, "", "systemd-analyze", "verify", path); r.Code != 0 || strings.Contains(r.Stderr, "dnsguard") {
			t.Errorf("systemd-analyze verify: exit %d\n%s", r.Code, r.Stderr)
		}
		rig.Must(t, "systemd-analyze", "security", "--offline=true", "--threshold=20", path)
	})

	t.Run("the unit's commands serve the default Corefile on loopback", func(t *testing.T) {
		command := func(key string) []string {
			line := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(unit)[1]
			return append([]string{"--reuid=61234", "--regid=61234", "--clear-groups", "--no-new-privs"}, strings.Fields(line)...)
		}
		guard := rig.Spawn(t, exec.Command("setpriv", command("ExecStart")...))
		guard.Await(t, rig.Ready)
		wantBareGuard(t)
		if r := rig.Run(t, "", "dig", "@"+innerHost, "-p", "1053", "+tries=1", "example.com"); r.Code == 0 {
			t.Errorf("it answers beyond 127.0.0.1:\n%s", r.Stdout)
		}
		rig.Must(t, "setpriv", command("ExecReload")...)
	})
}

func TestPackagingRefusesBadInput(t *testing.T) {
	rig.Need(t, "env", "dirname", "sed")
	out := filepath.Join(t.TempDir(), "dist")
	for _, bad := range []struct{ version, target, want string }{
		{"1.0.0", "linux", "unknown target 'linux'"},
		{"1.0 beta", "darwin/arm64", "VERSION is '1.0 beta'"},
		{"latest", "darwin/arm64", "VERSION is 'latest'"},
	} {
		r := rig.Run(t, "", "env", "OUT="+out, "VERSION="+bad.version, deploy("package.sh"), bad.target)
		wantText(t, r.Stderr, bad.want)
		if _, err := os.Stat(out); r.Code != 2 || err == nil {
			t.Errorf("%+v: exit %d, want 2 and no files", bad, r.Code)
		}
	}
}
