package auditlog

import (
	"fmt"
	"io"
	"os"
	"time"
)

const (
	progressAfter = time.Second // A shorter run shows nothing.
	progressEvery = 200 * time.Millisecond
	eraseLine     = "\r\x1b[K"
)

// progress counts the bytes written to it, and shows the count on a terminal.
type progress struct {
	terminal    io.Writer
	done, total int64 // total is 0 if it is not known
	next        time.Time
	shown       bool
}

// newProgress also finds a missing file before any time is spent on the others.
func newProgress(terminal io.Writer, paths []string) (*progress, error) {
	p := &progress{terminal: terminal, next: time.Now().Add(progressAfter)}
	known := true
	for _, path := range paths {
		if path == "-" {
			known = false
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		known = known && info.Mode().IsRegular()
		p.total += info.Size()
	}
	if !known {
		p.total = 0
	}
	return p, nil
}

func (p *progress) Write(b []byte) (int, error) {
	p.done += int64(len(b))
	if p.terminal == nil || time.Now().Before(p.next) {
		return len(b), nil
	}
	p.next, p.shown = time.Now().Add(progressEvery), true
	fmt.Fprintf(p.terminal, "%sread %d MB", eraseLine, p.done/1e6)
	if p.total > 0 {
		fmt.Fprintf(p.terminal, " of %d (%d%%)", p.total/1e6, min(100, 100*p.done/p.total))
	}
	return len(b), nil
}

func (p *progress) erase() {
	if p.shown {
		fmt.Fprint(p.terminal, eraseLine)
		p.shown = false
	}
}
