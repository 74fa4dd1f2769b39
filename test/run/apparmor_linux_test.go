package run

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestPackageInstallsTheProfileOnlyForAppArmor4(t *testing.T) {
	if newHost(t) == nil { // whose /run shows the scripts no systemd
		return
	}
	root, stubs := t.TempDir(), t.TempDir()
	if err := os.Symlink("/bin/false", filepath.Join(stubs, "deb-systemd-helper")); err != nil {
		t.Fatal(err)
	}
	installedAfter := func(script, action string) bool {
		rig.Must(t, "env", "DPKG_ROOT="+root, "PATH="+stubs+":/usr/bin:/bin", "sh", filepath.Join(rig.Root(), "deploy/deb", script), action)
		target, _ := os.Readlink(root + "/etc/apparmor.d/dnsguard")
		return target == "/usr/share/dnsguard/apparmor"
	}
	rig.Must(t, "mkdir", "-p", root+"/etc/apparmor.d/abi")
	if installedAfter("postinst", "configure") {
		t.Error("an older AppArmor got the profile")
	}
	rig.WriteFile(t, root, "etc/apparmor.d/abi/4.0", "")
	if !installedAfter("postinst", "configure") || !installedAfter("prerm", "upgrade") || !installedAfter("postinst", "configure") {
		t.Error("the profile is missing")
	}
	if installedAfter("prerm", "remove") {
		t.Error("the profile outlived the package")
	}
}
