package policy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unsafe"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The limits of one list file.
const (
	MaxRules    = 20_000_000
	MaxListSize = 2<<30 - 1 // bytes; also keeps line numbers within 31 bits
	maxLineSize = 1 << 20   // the longest Adblock rules have tens of kilobytes

	// linesPerTypo lets a published deny list load in spite of a slip that its user
	// cannot mend, while a file of the wrong kind is still refused.
	linesPerTypo = 1000
	// maxNamed bounds the bad lines that are named one by one.
	maxNamed = 1000
	// maxNamedOfDenyList is fewer, since its bad lines are mostly one fault: the file's form.
	maxNamedOfDenyList = 10
)

// ListFile names a list and says how it is read.
type ListFile struct {
	Path string
	Deny bool
}

// List is the content of a list file: Allow or Deny.
type List struct {
	Allow *AllowSet
	Deny  *DenySet
	// Skipped counts the lines of a deny list that deny nothing.
	Skipped Skipped
	// Typos names the first of the lines that Skipped.Bad counts.
	Typos []Warning

	namesHosts bool
	faults     int // the bad lines that are not tolerated
}

// tolerated is the error for a bad address, or a bad line of a hosts file or an Adblock list, whose own
// readers pass over such lines. It is named, but refuses only a list that has no rule at all.
type tolerated struct{ error }

// Skipped counts lines by why they deny nothing.
type Skipped struct {
	NoHost     int // headers, and a hosts file's own entries
	NotForDNS  int // rules for a part of a name, a path, a page's looks or only some requests
	Exceptions int // rules that would undo another
	Bad        int // mistyped lines
}

// Len returns the number of rules.
func (l *List) Len() int {
	if l.Deny != nil {
		return l.Deny.Len()
	}
	return l.Allow.Len()
}

// NamesHosts reports whether a deny list has a rule that can match a real host.
func (l *List) NamesHosts() bool { return l.namesHosts }

// Read parses a list of about so many lines. Its error names every bad line, up to a limit.
func (f ListFile) Read(r io.Reader, lines int) (*List, error) {
	lines = min(lines, MaxRules)
	if f.Deny {
		return f.readDenyList(r, lines)
	}
	list := &List{Allow: &AllowSet{rules: make([]allowRule, 0, lines)}}
	list.Allow.index.reserve(lines)
	_, err := f.scan(r, list, func(line string, number int) error {
		return readAllow(list.Allow, line, verdict.Origin{File: f.Path, Line: number})
	})
	if err != nil {
		return nil, err
	}
	if list.Skipped.Bad > 0 {
		return nil, f.errBadLines(list, maxNamed)
	}
	return list, nil
}

func (f ListFile) readDenyList(r io.Reader, lines int) (*List, error) {
	list := &List{Deny: &DenySet{file: f.Path}}
	list.Deny.index.reserve(lines)
	reader := &denyReader{list: list}
	entries, err := f.scan(r, list, reader.read)
	if err != nil {
		return nil, err
	}
	reader.flush()
	switch {
	case list.faults > entries/linesPerTypo, list.Skipped.Bad > 0 && list.Len() == 0:
		return nil, f.errBadLines(list, maxNamedOfDenyList)
	case list.Len() > 0 && !list.namesHosts:
		return nil, fmt.Errorf("%s says only %q, which names no host: did its download fail? For a name of one label, use a deny line", f.Path, reader.firstWord)
	}
	for i := range list.Typos {
		list.Typos[i].Text = "this line is skipped: " + list.Typos[i].Text
	}
	return list, nil
}

// scan calls read with each line that is not blank or a comment, and returns how many
// there were. It notes in list those that read refuses.
func (f ListFile) scan(r io.Reader, list *List, read func(line string, number int) error) (entries int, err error) {
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(make([]byte, 64<<10), maxLineSize)
	number := 0
	for list.faults <= MaxRules/linesPerTypo && scanner.Scan() {
		number++
		// No set keeps a line's memory, and a copy of each would double the peak.
		line := unsafe.String(unsafe.SliceData(scanner.Bytes()), len(scanner.Bytes()))
		// Files joined with cat carry their byte order marks along.
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if strings.IndexByte(line, '\r') >= 0 {
			return 0, fmt.Errorf("%s:%d: lines end in a bare carriage return: save the file with LF or CRLF", f.Path, number)
		}
		if line == "" || line[0] == '#' {
			continue
		}
		entries++
		if err := read(line, number); err != nil {
			list.noteBad(verdict.Origin{File: f.Path, Line: number}, err)
		}
		if list.Len() > MaxRules {
			return 0, fmt.Errorf("%s:%d: the list has more than %d rules", f.Path, number, MaxRules)
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return 0, fmt.Errorf("%s:%d: the line is longer than %d bytes: a list has one rule a line", f.Path, number+1, maxLineSize)
	case err != nil:
		return 0, fmt.Errorf("%s: %w", f.Path, err)
	default:
		return entries, nil
	}
}

func (l *List) noteBad(at verdict.Origin, err error) {
	const maxText = 500 // The error quotes its line, which may have a megabyte.
	l.Skipped.Bad++
	if _, ok := errors.AsType[tolerated](err); !ok {
		l.faults++
	}
	if len(l.Typos) < maxNamed {
		l.Typos = append(l.Typos, Warning{at, fmt.Sprintf("%.*s", maxText, err)})
	}
}

func (f ListFile) errBadLines(list *List, named int) error {
	var errs []error
	for _, typo := range list.Typos[:min(named, len(list.Typos))] {
		errs = append(errs, fmt.Errorf("%s: %s", typo.At, typo.Text))
	}
	if more := list.Skipped.Bad - len(errs); more > 0 {
		errs = append(errs, fmt.Errorf("%s has at least %d more bad lines", f.Path, more))
	}
	return errors.Join(errs...)
}

// cutWord returns the first word of a line and the rest.
func cutWord(line string) (word, rest string) {
	for i := range len(line) {
		if line[i] == ' ' || line[i] == '\t' {
			return line[:i], strings.TrimSpace(line[i:])
		}
	}
	return line, ""
}

func cutComment(line string) string {
	line, _, _ = strings.Cut(line, "#")
	return strings.TrimSpace(line)
}

func errWords(line string) error {
	return fmt.Errorf("%.80q is more than one word: a list has one name a line, with no directive before it", line)
}

// cosmetic finds the separator of an Adblock rule that restyles a site. Read as
// a comment, it would turn "example.com##.banner" into a rule on example.com.
var cosmetic = regexp.MustCompile(`^[^\s#]*#@?[$%?]{0,2}#`)

func isCosmetic(line string) bool {
	return strings.IndexByte(line, '#') >= 0 && cosmetic.MatchString(line)
}

func readAllow(set *AllowSet, line string, at verdict.Origin) error {
	if isCosmetic(line) || strings.ContainsAny(line[:1], "|![") || strings.HasPrefix(line, "@@") {
		return fmt.Errorf("%.80q is Adblock syntax, which only deny_file reads: write the name alone", line)
	}
	word, rest := cutWord(cutComment(line))
	if rest != "" {
		return errWords(line)
	}
	patterns, err := ParseAllow(word)
	for _, pattern := range patterns {
		set.Add(pattern, nil, at)
	}
	return err
}
