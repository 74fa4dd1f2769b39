package tail

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/dnsguard/dnsguard/internal/auditlog"
)

// backlogBytes is how far from a file's end Print looks for earlier decisions: some 50,000 lines.
const backlogBytes = 16 << 20

// Options say which decisions to print, and how.
type Options struct {
	auditlog.Filter
	Backlog int // how many of the decisions that a file holds already; with Since, all from then on
	Colour  bool
}

type printer struct {
	Options
	out     *bufio.Writer
	live    bool     // false while the lines are the backlog
	backlog [][]byte // the latest Backlog lines
	line    []byte
}

// Print prints the decisions of a pipe until it ends, or those of a regular file until ctx does.
func Print(ctx context.Context, w io.Writer, in auditlog.Input, opts Options) error {
	if len(in.Paths) > 1 {
		return errors.New("tail follows one file; give it several through a pipe")
	}
	p := &printer{Options: opts, out: bufio.NewWriter(w), live: true}
	if len(in.Paths) == 1 && in.Paths[0] != "-" {
		f := &follower{ctx: ctx, path: in.Paths[0], caughtUp: p.caughtUp}
		var err error
		if f.file, err = os.Open(f.path); err != nil {
			return err
		}
		defer f.close()
		in.StdinName = f.path
		if in.Stdin, err = p.start(f); err != nil {
			return err
		}
	}
	in.Paths, in.Terminal, in.Stdin = nil, nil, flushFirst{in.Stdin, p.out}
	in.Endless = true
	return errors.Join(in.Entries(p.print), p.out.Flush())
}

// start returns what to read of a file, from where the backlog may begin.
func (p *printer) start(f *follower) (io.Reader, error) {
	info, err := f.file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return f.file, err
	}
	if p.Since.IsZero() {
		p.live = false
		_, err = f.file.Seek(max(0, info.Size()-backlogBytes), io.SeekStart)
	}
	return f, err
}

func (p *printer) print(e *auditlog.Entry) error {
	if !hasLine(e) || !p.Match(e) {
		return nil
	}
	if !p.live {
		p.backlog = append(p.backlog, append(appendLine(nil, e, p.Colour), '\n'))
		p.backlog = p.backlog[max(0, len(p.backlog)-p.Backlog):]
		return nil
	}
	p.line = append(appendLine(p.line[:0], e, p.Colour), '\n')
	_, err := p.out.Write(p.line)
	return err
}

// caughtUp ends the backlog. A bufio.Writer reports an error again at the next write.
func (p *printer) caughtUp() {
	for _, line := range p.backlog {
		_, _ = p.out.Write(line)
	}
	p.live, p.backlog = true, nil
	_ = p.out.Flush()
}

// flushFirst shows all that was printed before it waits for more input.
type flushFirst struct {
	io.Reader
	out *bufio.Writer
}

func (f flushFirst) Read(b []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.Reader.Read(b)
}
