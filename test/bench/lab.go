//go:build linux

package main

import (
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// dirEnv tells this command's copy inside the lab where the binaries are, each under its server's name.
const dirEnv = "DNSGUARD_BENCH_DIR"

var (
	serverAddr   = netip.MustParseAddrPort("127.0.0.1:1053")
	tlsAddr      = netip.MustParseAddrPort("127.0.0.1:8853")
	upstreamAddr = netip.MustParseAddrPort("127.0.0.2:5300")
)

// A lab is new network, mount and process namespaces with only loopback up.
// No packet can leave it, and no server outlives it.
type lab struct {
	dir       string // a tmpfs, so that no server waits for a disk
	upstream  *responder
	serverCPU string // empty until pin is called
}

func inLab() bool { return os.Getenv(dirEnv) != "" && os.Getpid() == 1 }

// enterLab runs this command again inside a lab, and first builds the binaries that were not given.
func enterLab(binaries map[*server]*string) error {
	dir, err := os.MkdirTemp("", "dnsguard-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for s, binary := range binaries {
		if err := provide(s, *binary, filepath.Join(dir, s.name)); err != nil {
			return err
		}
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), dirEnv+"="+dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()                               // Pdeathsig fires when the starting thread ends.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C ends the copy; this process stays to clean up.
	if err = cmd.Run(); errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("making namespaces needs root: %w", err)
	}
	return err
}

// provide puts a server's binary at path.
func provide(s *server, prebuilt, path string) error {
	if prebuilt != "" {
		prebuilt, err := filepath.Abs(prebuilt)
		return errors.Join(err, os.Symlink(prebuilt, path))
	}
	if s.source == "" {
		return nil
	}
	log.Print("building ", s.title)
	build := exec.Command("go", "build", "-o", path, "github.com/dnsguard/dnsguard/"+s.source)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	return nil
}

func newLab() (*lab, error) {
	l := &lab{dir: filepath.Join(os.Getenv(dirEnv), "run")}
	runtime.LockOSThread() // One thread is both the load and the upstream.
	err := errors.Join(
		os.Mkdir(l.dir, 0o755),
		unix.Mount("tmpfs", l.dir, "tmpfs", 0, ""),
		unix.Mount("proc", "/proc", "proc", 0, ""),
		exec.Command("ip", "link", "set", "lo", "up").Run(),
		unix.Prctl(unix.PR_SET_TIMERSLACK, 1000, 0, 0, 0), // The default would triple a nap.
	)
	if err != nil {
		return nil, fmt.Errorf("setting up the namespace: %w", err)
	}
	l.upstream, err = newResponder(upstreamAddr)
	return l, err
}

// pin moves the load to one core, and keeps another for the servers started afterwards.
func (l *lab) pin() error {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	if allowed.Count() < 2 {
		return errors.New("this mode needs two cores")
	}
	var cpus []string
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	l.serverCPU = cpus[len(cpus)-1]
	runtime.GOMAXPROCS(2) // The load never yields, and a profile is fetched beside it.
	return exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", cpus[0], "1").Run()
}
