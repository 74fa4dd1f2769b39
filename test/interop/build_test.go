package interop

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

const module = "github.com/dnsguard/dnsguard"

func TestGoModHasNoReplace(t *testing.T) {
	var goMod struct {
		Module           struct{ Path string }
		Replace, Exclude []json.RawMessage
	}
	if err := json.Unmarshal([]byte(rig.Must(t, "go", "mod", "edit", "-json", filepath.Join(rig.Root(), "go.mod"))), &goMod); err != nil {
		t.Fatal(err)
	}
	if goMod.Module.Path != module || len(goMod.Replace)+len(goMod.Exclude) > 0 {
		t.Errorf("go install would refuse this go.mod: %s", goMod)
	}
}

func TestGoInstall(t *testing.T) {
	needSlow(t)
	bin := t.TempDir()
	shell(t, t.TempDir(), "go install "+module+"/cmd/...@main",
		"GOBIN="+bin, "CGO_ENABLED=0", "GOPRIVATE="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+snapshot(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)

	g := &rig.Guard{Addr: rig.FreeAddr(t), Upstream: rig.NewUpstream(t, records).Addr}
	corefile := rig.WriteFile(t, t.TempDir(), "Corefile", g.Block("guard"))
	rig.Spawn(t, exec.Command(filepath.Join(bin, "dnsguard"), "-conf", corefile)).Await(t, rig.Ready)
	checkScreens(t, g.Addr)
	for host, want := range map[string]int{"v4.example": 0, "mixed.example": 1} {
		if r := rig.Run(t, "", filepath.Join(bin, "guardcheck"), "-server", g.Addr, host); r.Code != want {
			t.Errorf("guardcheck %s: want exit %d, got %+v", host, want, r)
		}
	}
	rig.Must(t, filepath.Join(bin, "guardfetch"), "-h")
}

// TestCoreDNSBuild follows docs/coredns.md, with a free port and a scripted upstream.
func TestCoreDNSBuild(t *testing.T) {
	needSlow(t)
	rig.Need(t, "dig")
	doc := readFile(t, filepath.Join(rig.Root(), "docs", "coredns.md"))
	parent := t.TempDir()
	rig.Must(t, "git", "clone", "--quiet", snapshot(t), filepath.Join(parent, "dnsguard"))
	shell(t, filepath.Join(parent, "dnsguard"), block(t, doc, "sh"))

	dir, addr := filepath.Join(parent, "coredns"), rig.FreeAddr(t)
	if !strings.Contains(readFile(t, filepath.Join(dir, "plugin.cfg")), "\nacl:acl\nguard:"+module+"/plugin/guard\n") {
		t.Error("the guard is not directly after acl in plugin.cfg")
	}
	_, port, _ := net.SplitHostPort(addr)
	local := strings.NewReplacer("1053", port, "/etc/resolv.conf", rig.NewUpstream(t, records).Addr)
	rig.WriteFile(t, dir, "Corefile", local.Replace(block(t, doc, "corefile")))
	cmd := exec.Command("./coredns", "-conf", "Corefile")
	cmd.Dir = dir
	rig.Spawn(t, cmd).Await(t, "CoreDNS-1.15.0")

	checkScreens(t, addr)
	for _, example := range strings.Split(block(t, doc, "console"), "$ ")[1:] {
		command, want, _ := strings.Cut(example, "\n")
		if got := shell(t, dir, local.Replace(command)); got != want {
			t.Errorf("%s\ngot  %swant %s", command, got, want)
		}
	}
}

// needSlow guards the tests that download modules and compile for minutes.
func needSlow(t *testing.T) {
	t.Helper()
	if os.Getenv("CI") != "true" && os.Getenv("DNSGUARD_TEST_SLOW") != "1" {
		rig.Skip(t, "DNSGUARD_TEST_SLOW=1")
	}
	rig.Need(t, "git")
}

// snapshot returns a new git repository whose branch main is the working tree as it stands.
func snapshot(t *testing.T) string {
	t.Helper()
	repo := t.TempDir()
	shell(t, rig.Root(), `git init --quiet --bare --initial-branch=main
git --work-tree=. add --all
git --work-tree=. -c user.name=test -c user.email=test@example.com commit --quiet --message=snapshot`,
		"GIT_DIR="+repo, "GIT_CONFIG_GLOBAL=/dev/null")
	return repo
}

// shell runs a script that has to succeed, and returns what it printed.
func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-e", "-c", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	return string(out)
}

// block returns the first fenced block of a language.
func block(t *testing.T, doc, language string) string {
	t.Helper()
	found := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(doc)
	if found == nil {
		t.Fatalf("the page has no %s block", language)
	}
	return found[1]
}
