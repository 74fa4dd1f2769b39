package sandbox

import (
	"encoding/gob"
	"errors"
	"io"
	"math"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// initName is the name under which the guard starts its own binary as init.
const initName = "sandbox-init"

// Init takes over here and not in main, which spares each run the initialisation of CoreDNS and
// client-go for a second time.
func init() {
	if len(os.Args) != 2 || os.Args[0] != initName || os.Getpid() != 1 {
		return
	}
	// A goroutine of its own, since this one is bound to the main thread.
	go func() { os.Exit(runInit(os.Args[1])) }()
	time.Sleep(math.MaxInt64)
}

func runInit(linkFD string) int {
	fd, _ := strconv.Atoi(linkFD)
	l, err := newLink(fd)
	if err != nil {
		return ExitFailed
	}
	last, err := confine(l)
	if err != nil {
		last = message{kind: kindFailed, value: ExitFailed, text: err.Error()}
		if e, ok := errors.AsType[*Error](err); ok {
			last.value = byte(e.Code)
		}
	}
	_ = l.send(last)
	return 0
}

// confine sets up the namespaces, runs the command, and returns the message that says how it ended.
func confine(l link) (message, error) {
	spec, published, err := receiveSpec(l)
	if err != nil {
		return message{}, err
	}
	// Init keeps its capabilities and the link, so no process may look into it.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return message{}, err
	}
	if err := setUpMounts(spec); err != nil {
		return message{}, err
	}
	if err := setUpNetwork(l, spec.HostPorts); err != nil {
		return message{}, err
	}
	if err := closeDescriptorsOnExec(); err != nil {
		return message{}, err
	}
	signals := catchSignals()
	if err := l.send(message{kind: kindReady}); err != nil {
		return message{}, err
	}
	messages := l.messages()
	if m := <-messages; m.kind != kindRun {
		return message{}, io.EOF
	}
	published.start()
	defer published.flush()
	pid, err := startCommand(spec.Config)
	if err != nil {
		return message{}, err
	}
	go deliverSignals(pid, signals, messages)
	return reap(l, pid)
}

func receiveSpec(l link) (s spec, published *relays, err error) {
	published = &relays{commandListens: true}
	for {
		m, err := l.receive()
		if err != nil {
			return s, nil, err
		}
		if m.kind == kindPublish {
			listener, err := fileListener(m.file)
			if err != nil {
				return s, nil, err
			}
			published.listeners = append(published.listeners, listener)
			continue
		}
		err = gob.NewDecoder(io.NewSectionReader(m.file, 0, math.MaxInt64)).Decode(&s)
		_ = m.file.Close()
		return s, published, err
	}
}

// reap collects orphans until the command ends, and then ends all other processes.
func reap(l link, command int) (message, error) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return message{}, err
		case pid != command:
		case status.Stopped():
			_ = l.send(message{kind: kindStopped, value: byte(status.StopSignal())})
		case status.Signaled():
			endAll()
			return message{kind: kindKilled, value: byte(status.Signal())}, nil
		default:
			endAll()
			return message{kind: kindExited, value: byte(status.ExitStatus())}, nil
		}
	}
}

// endAll kills the other processes of the PID namespace, of which this one is the first, and waits for them.
func endAll() {
	_ = unix.Kill(-1, unix.SIGKILL)
	for {
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err != nil && err != unix.EINTR {
			return
		}
	}
}

// pairingTime is how long a signal from the guard waits for init's own copy. The kernel sends
// init's first, so this covers only a handler that is slow to be scheduled.
const pairingTime = 50 * time.Millisecond

// deliverSignals sends the command each signal that the guard got, unless the whole process group
// got it: many programs take a second Ctrl-C for an order to quit at once.
func deliverSignals(command int, own <-chan os.Signal, fromGuard <-chan message) {
	unpaired := map[os.Signal]bool{}
	for m := range fromGuard {
		sig := syscall.Signal(m.value)
		// Both may be sent SIGTERM by name, and to lose it is worse than to repeat it.
		if sig != unix.SIGTERM && awaitSignal(sig, own, unpaired) {
			// A group from outside the PID namespace has the number 0.
			if group, _ := unix.Getpgid(command); group == 0 {
				continue
			}
		}
		_ = unix.Kill(command, sig)
	}
	// The guard is gone. With init, the kernel ends all in the namespace.
	os.Exit(ExitFailed)
}

// awaitSignal reports whether init got sig too. It notes other signals in unpaired.
func awaitSignal(sig os.Signal, own <-chan os.Signal, unpaired map[os.Signal]bool) bool {
	timeout := time.After(pairingTime)
	for !unpaired[sig] {
		select {
		case got := <-own:
			unpaired[got] = true
		case <-timeout:
			return false
		}
	}
	delete(unpaired, sig)
	return true
}
