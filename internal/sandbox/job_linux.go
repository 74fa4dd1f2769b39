package sandbox

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The guard, init and the command share one process group, so the terminal and the
// shell treat the command as they would with no sandbox. The guard also passes on each
// signal that it gets, and init drops those that the whole group got.

// forwarded are the signals that are meant for the command.
var forwarded = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGABRT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
	unix.SIGALRM, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT,
}

// catchSignals catches the forwarded signals. One that is ignored, as under nohup, is left so for the command.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 2*len(forwarded))
	for _, sig := range forwarded {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// job is the guard's part in job control.
type job struct {
	link     link
	signals  chan os.Signal
	terminal int // the controlling terminal, or -1
	// suspended is set from a SIGTSTP until the next SIGCONT.
	suspended bool
}

func newJob(l link) *job {
	terminal, _ := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	return &job{link: l, signals: catchSignals(), terminal: terminal}
}

func (j *job) forward(sig os.Signal) {
	if sig == unix.SIGTSTP || sig == unix.SIGCONT {
		j.suspended = sig == unix.SIGTSTP
	}
	_ = j.link.send(message{kind: kindSignal, value: byte(sig.(syscall.Signal))})
}

// foreground returns the process group that has the terminal, or -1.
func (j *job) foreground() int {
	group, err := unix.IoctlGetUint32(j.terminal, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return int(group)
}

// commandStopped stops the guard too, since that is the process that the shell waits for.
// The guard stops only now, so a full-screen program has restored the terminal by the time of the prompt.
func (j *job) commandStopped(sig syscall.Signal) {
	switch {
	case sig == unix.SIGTTIN || sig == unix.SIGTTOU:
		return // The terminal has sent it to the guard as well.
	case j.awaitSuspension(pairingTime):
	case j.foreground() != unix.Getpgrp():
		return
	case sig == unix.SIGTSTP:
		// An editor suspends its whole group, but from inside it reaches only the sandbox's part.
		_ = unix.Kill(0, unix.SIGTSTP)
		j.awaitSuspension(time.Second)
	}
	j.stop()
}

// stop stops the guard until it gets a SIGCONT. Init has no process ID to send one to if the command
// alone is continued or killed, so it gets a socket on which each write, and its closing, raises that signal.
func (j *job) stop() {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err == nil {
		defer unix.Close(pair[0])
		for _, set := range [][2]int{{unix.F_SETOWN, os.Getpid()}, {unix.F_SETSIG, int(unix.SIGCONT)}, {unix.F_SETFL, unix.O_ASYNC}} {
			_, _ = unix.FcntlInt(uintptr(pair[0]), set[0], set[1])
		}
		if j.link.send(message{kind: kindWaker, file: os.NewFile(uintptr(pair[1]), "waker")}) != nil {
			return // The command has ended.
		}
	}
	// Only a signal to this very thread is sure to take effect before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP)
}

// awaitSuspension reports whether the guard has got a SIGTSTP too. One that it read only after
// its own stop would suspend the command again.
func (j *job) awaitSuspension(limit time.Duration) bool {
	timeout := time.After(limit)
	for !j.suspended {
		select {
		case sig := <-j.signals:
			j.forward(sig)
		case <-timeout:
			return false
		}
	}
	return true
}

// close takes the terminal back from a group that has ended with the sandbox. A shell in
// there cannot return it, since the guard's group has no number in its PID namespace.
// Signals stay caught, so that a second Ctrl-C cannot cost the last bytes and audit lines.
func (j *job) close() {
	if j.terminal < 0 {
		return
	}
	if group := j.foreground(); group > 0 && unix.Kill(-group, 0) == unix.ESRCH {
		signal.Ignore(unix.SIGTTOU)
		_ = unix.IoctlSetPointerInt(j.terminal, unix.TIOCSPGRP, unix.Getpgrp())
	}
	_ = unix.Close(j.terminal)
}

// Raise ends this process by the signal that ended the command, if one did. Only so does
// a shell know to leave a loop at Ctrl-C.
func (e Exit) Raise() {
	if e.Signal == 0 {
		return
	}
	// The guard's core would be of no use.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Package signal cannot take the runtime's own handler away. A struct sigaction of zeros is SIG_DFL.
	var action [4]uint64
	const sigsetSize = 8
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(e.Signal), uintptr(unsafe.Pointer(&action)), 0, sigsetSize, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), e.Signal)
}
