package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const insideEnv = "DNSGUARD_TEST_NAMESPACE"

// InNamespace runs the calling top-level test or benchmark again in new network and
// mount namespaces, with only loopback up, and reports whether this is that run:
//
//	if !rig.InNamespace(t) {
//		return
//	}
func InNamespace(tb testing.TB) bool {
	tb.Helper()
	if os.Getenv(insideEnv) == tb.Name() {
		Must(tb, "ip", "link", "set", "lo", "up")
		return true
	}
	NeedRoot(tb)
	Need(tb, "unshare", "ip", "mount")
	if exec.Command("unshare", "--net", "--mount", "true").Run() != nil {
		Skip(tb, "the right to make namespaces")
	}
	only := "^" + regexp.QuoteMeta(tb.Name()) + "$"
	args := []string{"--net", "--mount", "--propagation=private", os.Args[0], "-test.v", "-test.timeout=20m", "-test.run=" + only}
	_, isBenchmark := tb.(*testing.B)
	if isBenchmark {
		args = append(args, "-test.bench="+only, "-test.benchtime=1x")
	}
	cmd := exec.Command("unshare", args...)
	cmd.Env = append(os.Environ(), insideEnv+"="+tb.Name(), binEnv+"="+BinDir(tb))
	out, err := cmd.CombinedOutput()
	switch {
	case err != nil:
		tb.Fatalf("in its namespace: %v\n%s", err, out)
	case isBenchmark || testing.Verbose():
		_, _ = os.Stdout.Write(out)
	case strings.Contains(string(out), "SKIPPED "):
		announce(strings.Join(regexp.MustCompile(`SKIPPED .*\n`).FindAllString(string(out), -1), ""))
	}
	return false
}

// Overlay makes path read as content. Only a test inside InNamespace may call it.
func Overlay(tb testing.TB, path, content string) {
	tb.Helper()
	if os.Getenv(insideEnv) == "" {
		tb.Fatalf("refusing to cover %s outside a namespace", path)
	}
	Must(tb, "mount", "--bind", WriteFile(tb, tb.TempDir(), filepath.Base(path), content), path)
	tb.Cleanup(func() { Must(tb, "umount", "--lazy", path) })
}
