package rig

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long the rig waits for anything. It is far above what a
// healthy run needs, so that a busy machine does not fail a test.
const Patience = 60 * time.Second

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command to its end, with stdin as its input.
func Run(tb testing.TB, stdin, program string, args ...string) Result {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if exit := new(exec.ExitError); !errors.As(err, &exit) {
			tb.Fatalf("%s: %v", program, err)
		}
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Must runs a command that has to succeed, and returns its standard output.
func Must(tb testing.TB, program string, args ...string) string {
	tb.Helper()
	r := Run(tb, "", program, args...)
	if r.Code != 0 {
		tb.Fatalf("%s %s: exit %d\n%s%s", program, strings.Join(args, " "), r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// WriteFile writes a file that every user may read, and returns its path.
func WriteFile(tb testing.TB, dir, name, content string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		tb.Fatal(err)
	}
	return path
}

// Eventually waits until done reports true, and fails the test if it never does.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Process is a program that runs beside a test and ends with it.
type Process struct {
	Cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Spawn starts cmd and collects whichever of its outputs the caller left unset.
func Spawn(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	tb.Cleanup(func() {
		p.Kill()
		out := p.Output()
		if strings.Contains(out, "WARNING: DATA RACE") || strings.Contains(out, "Recovered from panic") {
			tb.Errorf("%s raced or panicked", cmd.Path)
		}
		if tb.Failed() {
			tb.Logf("the end of the output of %s:\n%s", cmd.Path, out[max(0, len(out)-8000):])
		}
	})
	return p
}

// Write collects the process's output.
func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// Output returns all that the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Await waits until the process has printed text.
func (p *Process) Await(tb testing.TB, text string) {
	tb.Helper()
	Eventually(tb, "the output "+text, func() bool {
		exited := p.Exited()
		found := strings.Contains(p.Output(), text)
		if exited && !found {
			tb.Fatalf("%s ended before it printed %q", p.Cmd.Path, text)
		}
		return found
	})
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop(tb testing.TB) int {
	tb.Helper()
	_ = p.Cmd.Process.Signal(syscall.SIGTERM)
	Eventually(tb, "the process to end", p.Exited)
	return p.Cmd.ProcessState.ExitCode()
}

// Kill ends the process as kill -9 does.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill()
	<-p.exited
}
