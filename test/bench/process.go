//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A process is a running server.
type process struct {
	*server
	dir     string
	cmd     *exec.Cmd
	exited  chan struct{}
	startup time.Duration // from its start to its first right answer
	unread  *os.File      // the far end of its audit pipe, if it has one
}

func (l *lab) program(s *server) string {
	return cmp.Or(s.command[0], filepath.Join(l.dir, "..", s.name))
}

func (l *lab) version(s *server) string {
	out, _ := exec.Command(l.program(s), s.versionFlag).Output()
	return string(regexp.MustCompile(`\d+\.\d+[\w.+-]*|\bdev\w*`).Find(out))
}

// start runs a server in a new directory and waits until it resolves. The caller must discard it.
func (l *lab) start(s *server, needs setup) (_ *process, err error) {
	p := &process{server: s, exited: make(chan struct{})}
	if p.dir, err = os.MkdirTemp(l.dir, s.name); err != nil {
		return nil, err
	}
	if err := os.WriteFile(p.path(configFile), []byte(s.config(needs)), 0o644); err != nil {
		return nil, err
	}
	output, err := os.Create(p.path(outputFile))
	if err != nil {
		return nil, err
	}
	defer output.Close()
	args := slices.Concat([]string{l.program(s)}, s.command[1:])
	if l.serverCPU != "" {
		args = slices.Concat([]string{"taskset", "--cpu-list", l.serverCPU}, args)
	}
	p.cmd = exec.Command(args[0], args[1:]...)
	p.cmd.Dir, p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = p.dir, append(os.Environ(), s.env...), output, output
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if needs.auditPipe {
		var pipe *os.File
		if p.unread, pipe, err = os.Pipe(); err != nil {
			return nil, err
		}
		defer pipe.Close()
		p.cmd.Stdout = pipe
	}
	probe, err := newStream(traffic{zone: cachedZone, pick: only(0)}, pace{window: 1 << 16, rate: 200, timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer probe.transport.close()
	began := time.Now()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	for probe.right == 0 {
		l.drive(time.Millisecond, time.Millisecond/2, probe)
		if p.ended(0) || time.Since(began) > 2*time.Minute {
			defer p.discard()
			return nil, p.failure("gave no right answer")
		}
	}
	p.startup = time.Since(began)
	return p, nil
}

func (p *process) path(name string) string { return filepath.Join(p.dir, name) }

// failure returns an error with the end of what the server printed.
func (p *process) failure(what string) error {
	out, _ := os.ReadFile(p.path(outputFile))
	return fmt.Errorf("%s %s\n%s", p.name, what, out[max(0, len(out)-2000):])
}

// ended waits up to timeout for the process to end.
func (p *process) ended(timeout time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(timeout):
		return false
	}
}

// stop sends SIGTERM and returns how long the process took to end.
func (p *process) stop() (time.Duration, error) {
	began := time.Now()
	if p.cmd.Process.Signal(syscall.SIGTERM) != nil {
		return 0, p.failure("ended by itself")
	}
	if !p.ended(30 * time.Second) {
		return 0, p.failure("still runs 30 s after SIGTERM")
	}
	return time.Since(began), nil
}

// discard ends the process and the children that dnsmasq forks for TCP, and removes its files.
func (p *process) discard() {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	<-p.exited
	_, _ = p.unread.Close(), os.RemoveAll(p.dir)
}

// A footprint is what a process has used so far.
type footprint struct {
	cpu    float64 // seconds, with those of its ended children
	peakMB float64
}

const (
	megabyte       = 1e6
	ticksPerSecond = 100 // USER_HZ
)

func footprintOf(pid int) (footprint, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return footprint{}, err
	}
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	cpu := stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
	return footprint{cpu, float64(status.VmHWM) / megabyte}, errors.Join(statErr, statusErr)
}

func (p *process) footprint() (footprint, error) {
	used, err := footprintOf(p.cmd.Process.Pid)
	if err != nil {
		return used, p.failure("has ended: " + err.Error())
	}
	return used, nil
}

// fetch gets a page of the pprof or prometheus plugin.
func fetch(addr, path string) ([]byte, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + addr + path)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", path, resp.Status)
	}
	return io.ReadAll(resp.Body)
}

// saveProfile starts a CPU profile of dnsguard, and returns a function that waits
// until it is in dir. With no dir it does nothing.
func saveProfile(dir, name string, seconds int) (wait func() error) {
	if dir == "" {
		return func() error { return nil }
	}
	done := make(chan error, 1)
	go func() {
		profile, err := fetch(pprofAddr, fmt.Sprintf("/debug/pprof/profile?seconds=%d", seconds))
		if err == nil {
			err = errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name+".pprof"), profile, 0o644))
		}
		done <- err
	}()
	return func() error { return <-done }
}
