package rig

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// binEnv names a directory of binaries to test in place of freshly built ones.
const binEnv = "DNSGUARD_TEST_BIN"

// Main is the TestMain of every package that uses the rig. It removes the binaries afterwards.
func Main(m *testing.M) {
	code := m.Run()
	if builtDir != "" {
		_ = os.RemoveAll(builtDir)
	}
	os.Exit(code)
}

// Root returns the directory of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

var builtDir string

// dependOnCheckout looks at every file of the checkout. The go command reuses a test's
// result unless a file that the test looked at has changed, and it does not see what a build reads.
func dependOnCheckout() error {
	return filepath.WalkDir(Root(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
}

var build = sync.OnceValue(func() (err error) {
	if err := dependOnCheckout(); err != nil || os.Getenv(binEnv) != "" {
		return err
	}
	if builtDir, err = os.MkdirTemp("", "dnsguard-bin"); err != nil {
		return err
	}
	// Tests also run the binaries as unprivileged users.
	if err := os.Chmod(builtDir, 0o755); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", builtDir, "./cmd/...")
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
})

// BinDir returns the directory that holds the commands, which it builds on first use.
func BinDir(tb testing.TB) string {
	tb.Helper()
	if err := build(); err != nil {
		tb.Fatal(err)
	}
	return cmp.Or(os.Getenv(binEnv), builtDir)
}

// Binary returns the path of one built command, such as "dnsguard".
func Binary(tb testing.TB, name string) string {
	tb.Helper()
	return filepath.Join(BinDir(tb), name)
}
