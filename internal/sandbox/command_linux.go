package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// startCommand starts the command from a thread that gives up its rights and then ends.
// The command inherits those limits, and the rest of init stays beyond them.
func startCommand(config Config) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if err = restrictThread(config); err == nil {
			pid, err = spawn(config.Command, config.Env)
		}
	}()
	<-done
	return pid, err
}

func restrictThread(config Config) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("cannot forbid new privileges: %w", err)
	}
	if err := applyLandlock(config); err != nil {
		return err
	}
	if err := applySeccomp(); err != nil {
		return fmt.Errorf("cannot filter system calls: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return fmt.Errorf("cannot drop capabilities: %w", err)
	}
	return nil
}

// applyLandlock keeps signals inside, where the kernel can: the shared process group would
// otherwise let the command signal the guard. File rules forbid mounts, so they come only with StrictSockets.
func applyLandlock(config Config) error {
	rights := landlock.Config{Scoped: ll.ScopeSignal}.BestEffort()
	var rules []landlock.Rule
	if config.StrictSockets {
		rights = landlock.Config{Scoped: ll.ScopeSignal, HandledAccessFS: ll.AccessFSResolveUnix | ll.AccessFSRefer}
		// Any ruleset with file rights forbids a rename across folders unless it grants "refer".
		rules = append(rules, landlock.PathAccess(ll.AccessFSRefer, "/"), landlock.PathAccess(ll.AccessFSResolveUnix, config.Sockets...))
	}
	fd, flags, err := rights.NewRulesetFD(rules...)
	if err != nil && config.StrictSockets {
		return fmt.Errorf("-strict-sockets needs a kernel with Landlock ABI 9: %w", err)
	}
	if err != nil || fd < 0 {
		return err
	}
	defer unix.Close(fd)
	return ll.LandlockRestrictSelf(fd, flags)
}

// dropCapabilities empties the bounding set too, so that root regains nothing by exec.
func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if err == unix.EINVAL {
			break // past the last one that this kernel knows
		}
		if err != nil {
			return err
		}
	}
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

// spawn finds and starts a program as execvp(3) does.
func spawn(args, env []string) (int, error) {
	search := getenv(env, "PATH")
	if search == "" {
		search = "/usr/local/bin:/usr/bin:/bin"
	}
	_ = os.Setenv("PATH", search)
	path, err := exec.LookPath(args[0])
	pid := 0
	if err == nil || errors.Is(err, exec.ErrDot) {
		attr := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}}
		pid, err = syscall.ForkExec(path, args, attr)
		if errors.Is(err, unix.ENOEXEC) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
		}
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return 0, &Error{ExitNotFound, fmt.Sprintf("%q: command not found", args[0])}
	default:
		return 0, &Error{ExitCannotRun, fmt.Sprintf("%q: %v", args[0], err)}
	}
}

func getenv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
