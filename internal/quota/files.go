package quota

import (
	"math"
	"syscall"
)

// WithinFileLimit lowers a bound on things that take a socket or two to a quarter of the
// process's limit on open files. A client could otherwise use those up within its share.
func WithinFileLimit(bound int) int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return bound
	}
	return min(bound, int(min(limit.Cur/4, math.MaxInt32)))
}
