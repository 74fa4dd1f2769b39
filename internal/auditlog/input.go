// Package auditlog finds the audit lines in a stream of logs, and reads their fields.
package auditlog

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/audit/chain"
)

// Input is the logs to read.
type Input struct {
	Paths     []string // "-" is Stdin, and so is no path at all
	Stdin     io.Reader
	StdinName string // what warnings call Stdin, if not "stdin"
	Warnings  io.Writer
	Terminal  io.Writer // where to show progress; nil for nowhere
	// TextOnly makes a file with no audit lines an error if it is not text, since it may be a compressed log.
	TextOnly bool
	// Endless is for input that is followed. A damaged line is reported at once, and with no number, since reading may start anywhere.
	Endless bool
}

// Place is a line of an input.
type Place struct {
	File int // an index into Input.Paths
	Line int // from 1
}

// Compare orders places as they are read.
func (p Place) Compare(q Place) int {
	return cmp.Or(cmp.Compare(p.File, q.File), cmp.Compare(p.Line, q.Line))
}

func (in Input) name(file int) string {
	if len(in.Paths) == 0 || in.Paths[file] == "-" {
		return Text(cmp.Or(in.StdinName, "stdin")).String()
	}
	return Text(in.Paths[file]).String()
}

// Name returns "FILE:LINE".
func (in Input) Name(p Place) string { return in.name(p.File) + ":" + strconv.Itoa(p.Line) }

// Visitor is given a line, cut before its first brace, which it must not keep.
// It reports whether that was an audit line. An error ends the reading.
type Visitor func(prefix, object []byte, at Place) (audited bool, err error)

// Objects visits every line that may hold a JSON object. The prefix is
// where kubectl and docker put a name and a time.
func (in Input) Objects(visit Visitor) error {
	paths := in.Paths
	if len(paths) == 0 {
		paths = []string{"-"}
	}
	meter, err := newProgress(in.Terminal, paths)
	if err != nil {
		return err
	}
	for file, path := range paths {
		if err := in.readFile(file, path, meter, visit); err != nil {
			return err
		}
	}
	return nil
}

func (in Input) readFile(file int, path string, meter *progress, visit Visitor) error {
	source := in.Stdin
	if path != "-" {
		opened, err := os.Open(path)
		if err != nil {
			return err
		}
		defer opened.Close()
		source = opened
	}
	defer meter.erase()
	raw := bufio.NewReaderSize(io.TeeReader(source, meter), 64<<10)
	lines := bufio.NewReaderSize(transform.NewReader(raw, unicode.BOMOverride(transform.Nop)), audit.MaxLineLen)
	found, isText := false, true
	for at := (Place{file, 1}); ; at.Line++ {
		line, err := lines.ReadSlice('\n')
		if err != nil && errors.Is(err, bufio.ErrBufferFull) {
			meter.erase()
			fmt.Fprintf(in.Warnings, "%s: skipped, since no audit line is over %d bytes long\n", in.Name(at), audit.MaxLineLen)
			for line = nil; errors.Is(err, bufio.ErrBufferFull); {
				_, err = lines.ReadSlice('\n')
			}
		}
		if brace := bytes.IndexByte(line, '{'); brace >= 0 {
			audited, err := visit(line[:brace], bytes.TrimSpace(line[brace:]), at)
			if err != nil {
				return fmt.Errorf("%s: %w", in.Name(at), err)
			}
			found = found || audited
		}
		isText = isText && (found || utf8.Valid(line))
		if err == nil {
			continue
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		meter.erase()
		switch {
		case found || at.Line == 1 && len(line) == 0:
		case isText:
			fmt.Fprintf(in.Warnings, "%s has no audit lines as a guard writes them\n", in.name(file))
		case in.TextOnly:
			return fmt.Errorf("%s is not text; if it is compressed, pipe it through zcat", in.name(file))
		default:
			fmt.Fprintf(in.Warnings, "%s has no audit lines; if it is compressed, pipe it through zcat\n", in.name(file))
		}
		return nil
	}
}

// Entries visits every decision and event. The entry and its strings last until visit returns.
func (in Input) Entries(visit func(*Entry) error) error {
	lines := lineReader{in: in}
	var e Entry
	err := in.Objects(unjoined(func(prefix, object []byte, at Place) (audited bool, err error) {
		audited, err = lines.read(prefix, object, at, &e)
		if audited {
			err = visit(&e)
		}
		return audited, err
	}))
	lines.warn()
	return err
}

// unjoined visits each of the audit lines that lack a newline between them, as when
// a restarted guard appends to a line that a crash has torn.
func unjoined(visit Visitor) Visitor {
	opening := []byte(Opening)
	return func(prefix, object []byte, at Place) (found bool, err error) {
		second := bytes.IndexByte(object[1:], '{') + 1
		if second == 0 || !bytes.HasPrefix(opening, object[:min(second, len(opening))]) || json.Valid(object) {
			return visit(prefix, object, at)
		}
		for len(object) > 0 && err == nil {
			end := cmp.Or(bytes.Index(object[1:], opening)+1, len(object))
			var audited bool
			audited, err = visit(prefix, object[:end], at)
			found, object = found || audited, object[end:]
		}
		return found, err
	}
}

// lineReader tells audit lines from others, and counts the damaged ones.
type lineReader struct {
	in           Input
	parser       Parser
	damaged      uint64
	firstDamaged Place
}

// read fills e, and reports whether the line is a whole audit line.
func (r *lineReader) read(prefix, object []byte, at Place, e *Entry) (audited bool, err error) {
	r.parser.parse(object, e)
	switch {
	case e.Version > chain.Version:
		return false, ErrVersion
	case e.Form != Other && e.Form != Torn:
		e.Agent = cmp.Or(e.Agent, podOf(prefix))
		return true, nil
	case e.Form != Torn && !holdsDecision(object):
	case r.in.Endless:
		fmt.Fprintf(r.in.Warnings, "%s: skipped a torn or damaged audit line\n", r.in.name(at.File))
	default:
		r.firstDamaged = cmp.Or(r.firstDamaged, at)
		r.damaged++
	}
	return false, nil
}

// decisionFields finds a decision in a line that cannot be read, also where a log
// store has quoted it, as Docker's json-file driver does, or has wrapped it in an object.
var decisionFields = regexp.MustCompile(`"time\\?":.*"verdict\\?": ?\\?"(allow|deny|would_deny|strip)\\?",.*"host\\?":`)

func holdsDecision(object []byte) bool {
	return bytes.Contains(object, []byte(`"verdict`)) && decisionFields.Match(object)
}

func (r *lineReader) warn() {
	if r.damaged > 0 {
		fmt.Fprintf(r.in.Warnings, "%s: skipped a torn or damaged audit line (%d in all)\n", r.in.Name(r.firstDamaged), r.damaged)
	}
}

// podOf returns the pod in the "[pod/NAME/CONTAINER]" of kubectl logs --prefix, or "". It shares prefix's memory.
func podOf(prefix []byte) string {
	rest, ok := bytes.CutPrefix(prefix, []byte("[pod/"))
	pod, _, whole := bytes.Cut(rest, []byte("/"))
	if !ok || !whole {
		return ""
	}
	return unsafe.String(unsafe.SliceData(pod), len(pod))
}

// ErrVersion is the error for lines of a later release.
var ErrVersion = fmt.Errorf("these lines are of a format after version %d; read them with the dnsguard that wrote them", chain.Version)
