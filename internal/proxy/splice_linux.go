package proxy

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"
)

// pipeSize is the most that Linux gives a user by default.
const pipeSize = 1 << 20

// pipes lends out the pipes through which bulk data moves from socket to socket inside the kernel.
// io.Copy would hold one for as long as a connection is idle.
type pipes struct {
	idle   chan [2]int
	opened chan struct{} // has a value for each pipe, idle or not
}

func newPipes(limit int) *pipes { return &pipes{make(chan [2]int, limit), make(chan struct{}, limit)} }

func (p *pipes) take() (pipe [2]int, ok bool) {
	select {
	case pipe = <-p.idle:
		return pipe, true
	default:
	}
	select {
	case p.opened <- struct{}{}:
	default:
		return pipe, false
	}
	if unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		<-p.opened
		return pipe, false
	}
	_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one is only slower
	return pipe, true
}

func (p *pipes) close(pipe [2]int) {
	_, _ = unix.Close(pipe[0]), unix.Close(pipe[1])
	<-p.opened
}

func (p *pipes) closeIdle() {
	for {
		select {
		case pipe := <-p.idle:
			p.close(pipe)
		default:
			return
		}
	}
}

// splice moves what has already arrived, up to n bytes, and returns what is left of n. It never waits
// for src. With no pipe to spare, or a kernel that cannot splice, it moves nothing.
func (p *pipes) splice(dst, src *stream, n int64) (left int64, err error) {
	pipe, ok := p.take()
	if !ok {
		return n, nil
	}
	var inPipe int64
	var moveErr error
	fill := func(fd uintptr) bool {
		inPipe, moveErr = move(int(fd), pipe[1], min(n, pipeSize))
		return true
	}
	empty := func(fd uintptr) bool {
		for moveErr = nil; inPipe > 0 && moveErr == nil; {
			var moved int64
			moved, moveErr = move(pipe[0], int(fd), inPipe)
			inPipe, n = inPipe-moved, n-moved
			dst.written.Add(uint64(moved))
		}
		return !errors.Is(moveErr, unix.EAGAIN)
	}
	for n > 0 && err == nil {
		err = src.raw.Read(fill)
		if inPipe == 0 {
			if !errors.Is(moveErr, unix.EAGAIN) && !errors.Is(moveErr, unix.EINVAL) {
				err = cmp.Or(err, moveErr)
			}
			break
		}
		err = dst.raw.Write(empty)
		err = cmp.Or(err, moveErr)
	}
	if inPipe > 0 {
		p.close(pipe) // what it holds is for no other connection
	} else {
		p.idle <- pipe
	}
	return n, err
}

func move(from, to int, n int64) (int64, error) {
	moved, err := unix.Splice(from, nil, to, nil, int(n), unix.SPLICE_F_NONBLOCK)
	return max(int64(moved), 0), err //nolint:unconvert // it is an int on 32-bit machines
}
