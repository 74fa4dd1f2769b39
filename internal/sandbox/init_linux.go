package sandbox

import (
	"encoding/gob"
	"errors"
	"io"
	"math"
	"os"
	"strconv"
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
	stopped := make(chan bool)
	go (&courier{command: pid, own: signals, unpaired: map[os.Signal]bool{}}).run(messages, stopped)
	return reap(l, pid, stopped)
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
// It tells stopped each time that the command stops or continues.
func reap(l link, command int, stopped chan<- bool) (message, error) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED|unix.WCONTINUED, nil)
		switch {
		case err == unix.EINTR:
		case err != nil:
			return message{}, err
		case pid != command:
		case status.Continued():
			stopped <- false
		case status.Stopped():
			stopped <- true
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
