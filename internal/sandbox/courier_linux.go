package sandbox

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pairingTime is how long a signal from the guard waits for init's own copy. The kernel sends
	// init's first, so this covers only a handler that is slow to be scheduled.
	pairingTime = 50 * time.Millisecond
	// wakePause lets a guard that was continued with the command, as by fg, wake by itself.
	wakePause = 100 * time.Millisecond
)

// courier is init's part in job control: it carries signals between the guard and the command.
type courier struct {
	command  int
	own      <-chan os.Signal   // those that init got
	unpaired map[os.Signal]bool // those of own that the guard has not passed on yet
	waker    *os.File           // nil while the guard is known to run; see job.stop
	woke     bool               // the guard's next SIGCONT came from waker
}

// run ends init once the guard is gone, and the kernel then ends all in the namespace.
func (c *courier) run(fromGuard <-chan message, commandStopped <-chan bool) {
	for stopped := false; ; {
		var wake <-chan time.Time
		if c.waker != nil && !stopped {
			wake = time.After(wakePause)
		}
		select {
		case stopped = <-commandStopped:
		case <-wake:
			c.wakeGuard()
		case m, ok := <-fromGuard:
			switch {
			case !ok:
				os.Exit(ExitFailed)
			case m.kind == kindWaker:
				_ = c.waker.Close()
				c.waker = m.file
			default:
				c.deliver(syscall.Signal(m.value))
			}
		}
	}
}

// wakeGuard is repeated until the guard has closed its end, since a SIGCONT that comes before its stop is lost.
func (c *courier) wakeGuard() {
	if _, err := c.waker.Write([]byte{0}); err == nil {
		c.woke = true
		return
	}
	_ = c.waker.Close()
	c.waker = nil
}

// deliver sends the command a signal that the guard got, unless the whole process group
// got it: many programs take a second Ctrl-C for an order to quit at once.
func (c *courier) deliver(sig syscall.Signal) {
	// Both may be sent SIGTERM by name, and to lose it is worse than to repeat it.
	paired := sig != unix.SIGTERM && c.await(sig)
	if sig == unix.SIGCONT && c.woke {
		c.woke = false
		return
	}
	// A group from outside the PID namespace has the number 0.
	if group, _ := unix.Getpgid(c.command); !paired || group != 0 {
		_ = unix.Kill(c.command, sig)
	}
}

// await reports whether init got sig too.
func (c *courier) await(sig os.Signal) bool {
	timeout := time.After(pairingTime)
	for !c.unpaired[sig] {
		select {
		case got := <-c.own:
			c.unpaired[got] = true
		case <-timeout:
			return false
		}
	}
	delete(c.unpaired, sig)
	return true
}
