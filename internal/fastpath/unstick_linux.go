package fastpath

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Unstick frees a reader of CoreDNS's own sockets that a reload has left blocked.
// Handing a socket to the new instance makes it blocking for a moment, and a read
// that starts just then lasts until the next packet, which the fast path takes.
// The old instance could then never stop. A signal has the kernel start the read
// again, now non-blocking; the Go runtime takes SIGURG as a harmless preemption.
func Unstick() {
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG) // The thread may have ended.
		}
	}
}
