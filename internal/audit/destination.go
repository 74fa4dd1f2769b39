package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// MaxLineLen is above any line that is written: two full DNS replies of addresses make 170 kB.
const MaxLineLen = 1 << 20

// destination is a standard stream, or a file that may be rotated at any time.
type destination struct {
	path   string   // absolute
	stream *os.File // if there is no path
}

func (d destination) stat() (fs.FileInfo, error) {
	if d.path == "" {
		return d.stream.Stat()
	}
	return os.Stat(d.path)
}

func (d destination) String() string {
	if d.path == "" {
		return d.stream.Name()
	}
	return d.path
}

// output is a destination that is open.
type output struct {
	destination
	alone bool   // no other process had the file open for its audit lines
	tail  []byte // how the file ended when it was opened

	id       atomic.Pointer[fs.FileInfo] // of file
	file     *os.File
	midLine  bool // the destination ends in part of a line
	stranded bool // the path could not be opened after a rotation
}

func openOutput(to destination) (*output, error) {
	o, path := &output{destination: to}, to.path
	if path == "" {
		// Go ends a program that writes to a standard stream whose reader is gone.
		// Ignoring the signal would prevent that too, but child processes inherit it.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		o.use(to.stream)
		return o, nil
	}
	file, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot write audit lines: %w; name a file in a directory that this user may write to, or stdout", err)
	}
	// Every writer holds a shared lock. Two that went on with one chain would fork it.
	o.alone = !errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	o.use(file)
	o.tail = readTail(path)
	o.midLine = o.alone && len(o.tail) > 0 && !bytes.HasSuffix(o.tail, []byte("\n"))
	return o, nil
}

func openFile(path string) (*os.File, error) {
	mode := os.O_WRONLY
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		mode = os.O_RDWR // Opening only for writing would wait for a reader.
	}
	return os.OpenFile(path, mode|os.O_APPEND|os.O_CREATE, 0o640)
}

// readTail returns the end of a regular file, enough for a torn line and the whole one before it.
func readTail(path string) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	tail := make([]byte, min(info.Size(), MaxLineLen))
	n, _ := file.ReadAt(tail, info.Size()-int64(len(tail)))
	return tail[:n]
}

func (o *output) use(file *os.File) {
	o.file = file
	info, _ := file.Stat()
	o.id.Store(&info)
	if o.path != "" {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	}
}

// is reports whether to leads to this output, by whatever name.
func (o *output) is(to destination) bool {
	if to == o.destination {
		return true
	}
	info, err := to.stat()
	return err == nil && os.SameFile(info, *o.id.Load())
}

// write writes whole lines, and returns the length of those that arrived whole.
func (o *output) write(lines []byte) (int, error) {
	o.followRotation()
	if o.midLine {
		if _, err := o.file.WriteString("\n"); err != nil {
			return 0, err
		}
	}
	n, err := o.file.Write(lines)
	o.midLine = n > 0 && lines[n-1] != '\n'
	if o.midLine && lines[n] == '\n' {
		return n + 1, err
	}
	return bytes.LastIndexByte(lines[:n], '\n') + 1, err
}

// followRotation moves on to a new file if the old one was renamed or removed.
// Truncation needs nothing, since every write appends.
func (o *output) followRotation() {
	if o.path == "" {
		return
	}
	if info, err := os.Stat(o.path); err == nil && os.SameFile(info, *o.id.Load()) {
		return
	}
	file, err := openFile(o.path)
	if err != nil {
		if !o.stranded {
			log.Printf("[ERROR] Audit lines go on in the rotated file: %v", err)
		}
		o.stranded = true
		return
	}
	o.close()
	o.use(file)
	o.midLine, o.stranded = false, false
}

func (o *output) close() {
	if o.path != "" {
		_ = o.file.Close()
	}
}
