// Package rig runs the built binaries for tests: it builds them, scripts their
// upstream, and gives a test network and mount namespaces of its own.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

// Skip skips the test for want of something. With CI=true it fails the test instead.
func Skip(tb testing.TB, want string) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf("needs %s, and CI may not skip", want)
	}
	fmt.Printf("SKIPPED %s: needs %s\n", tb.Name(), want)
	tb.SkipNow()
}

// Need skips the test unless every program is on PATH.
func Need(tb testing.TB, programs ...string) {
	tb.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(tb, "the program "+program)
		}
	}
}

// NeedRoot skips the test unless it runs as root on Linux.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Skip(tb, "root on Linux")
	}
}
