package tail

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const pollEvery = 100 * time.Millisecond

// follower reads a file as it grows, and the files that take its place. It ends with its context.
type follower struct {
	ctx      context.Context
	path     string
	file     *os.File
	next     *os.File // has replaced file, whose last lines are still to be read
	caughtUp func()
}

func (f *follower) Read(b []byte) (int, error) {
	for {
		n, err := f.file.Read(b)
		if n > 0 || !errors.Is(err, io.EOF) {
			return n, err
		}
		if f.next != nil {
			f.file.Close()
			f.file, f.next = f.next, nil
			return copy(b, "\n"), nil // ends a torn line
		}
		f.caughtUp()
		select {
		case <-f.ctx.Done():
			return 0, io.EOF
		case <-time.After(pollEvery):
		}
		if err := f.checkRotation(); err != nil {
			return 0, err
		}
	}
}

// checkRotation opens the next file if the path leads to another one now, or the file was truncated.
func (f *follower) checkRotation() error {
	atPath, err := os.Stat(f.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil // The guard makes the file again when it has a line to write.
	} else if err != nil {
		return err
	}
	open, err := f.file.Stat()
	if err != nil {
		return err
	}
	offset, err := f.file.Seek(0, io.SeekCurrent)
	if err != nil || os.SameFile(open, atPath) && open.Size() >= offset {
		return err
	}
	f.next, err = os.Open(f.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

func (f *follower) close() {
	f.file.Close()
	if f.next != nil {
		f.next.Close()
	}
}
