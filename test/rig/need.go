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
	announce(fmt.Sprintf("SKIPPED %s: needs %s\n", tb.Name(), want))
	tb.SkipNow()
}

// announce says what was skipped. Without -v the go command drops the output of
// a package that passes, so on Linux this writes to that command's own.
func announce(text string) {
	if !testing.Verbose() {
		if out, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), os.O_WRONLY|os.O_APPEND, 0); err == nil {
			defer out.Close()
			_, _ = out.WriteString(text)
			return
		}
	}
	fmt.Print(text)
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
