package policy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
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
)

// ListFile names a list and says how it is read.
type ListFile struct {
	Path string
	Deny bool
}

// List is the content of a list file: Allow or Deny.
type List struct {
	Allow   *AllowSet
	Deny    *DenySet
	Skipped int // lines of a deny list that name no host to block
}

// Len returns the number of rules.
func (l *List) Len() int {
	if l.Deny != nil {
		return l.Deny.Len()
	}
	return l.Allow.Len()
}

// NamesHosts reports whether some rule has a dot in its name. A deny list with
// none is rarely meant: it is what a download leaves that is empty or says "Forbidden".
func (l *List) NamesHosts() bool {
	if l.Deny != nil {
		return l.Deny.index.depths&^depthBit(0) != 0
	}
	return l.Allow.index.depths&^depthBit(0) != 0
}

// Read parses a list of about so many lines.
func (f ListFile) Read(r io.Reader, lines int) (*List, error) {
	lines = min(lines, MaxRules)
	list := new(List)
	var read func(line string, number int) error
	finish := func() {}
	if f.Deny {
		list.Deny = &DenySet{file: f.Path}
		list.Deny.index.reserve(lines)
		reader := &denyReader{list: list}
		read, finish = reader.read, reader.flush
	} else {
		list.Allow = &AllowSet{rules: make([]allowRule, 0, lines)}
		list.Allow.index.reserve(lines)
		read = func(line string, number int) error {
			return readAllow(list.Allow, line, verdict.Origin{File: f.Path, Line: number})
		}
	}
	scanner := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	scanner.Buffer(make([]byte, 64<<10), maxLineSize)
	number := 0
	for scanner.Scan() {
		number++
		var err error
		// No set keeps a line's memory, and a copy of each would double the peak.
		line := unsafe.String(unsafe.SliceData(scanner.Bytes()), len(scanner.Bytes()))
		// Files joined with cat carry their byte order marks along.
		line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))
		if strings.IndexByte(line, '\r') >= 0 {
			err = errors.New("lines end in a bare carriage return: save the file with LF or CRLF")
		} else if line != "" && line[0] != '#' {
			err = read(line, number)
		}
		if err == nil && list.Len() > MaxRules {
			err = fmt.Errorf("the list has more than %d rules", MaxRules)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", f.Path, number, err)
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("%s:%d: the line is longer than %d bytes: a list has one rule a line", f.Path, number+1, maxLineSize)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", f.Path, err)
	}
	finish()
	return list, nil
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

// denyReader reads the three forms of a deny list: names, hosts files and Adblock lists.
type denyReader struct {
	list    *List
	adblock bool // an Adblock header came, so odd lines are URL patterns and not typos
	pending []denial
}

// insert gathers rules into batches, except at the limit, where each one's count matters.
func (d *denyReader) insert(p Pattern, number int) {
	const batchSize = 128
	if d.pending = append(d.pending, denialOf(p, number)); len(d.pending) == batchSize || d.list.Len()+len(d.pending) > MaxRules {
		d.flush()
	}
}

func (d *denyReader) flush() {
	d.list.Deny.insertAll(d.pending)
	d.pending = d.pending[:0]
}

func (d *denyReader) read(line string, number int) error {
	if verdict.IsHost(line) && !d.adblock && !verdict.Host(line).Numeric() {
		d.insert(Pattern{Host: verdict.Host(line)}, number)
		return nil
	}
	added, err := d.parse(line, number)
	if !added {
		d.list.Skipped++
	}
	return err
}

func (d *denyReader) parse(line string, number int) (added bool, err error) {
	if line[0] == '!' || line[0] == '[' && line[len(line)-1] == ']' {
		d.adblock = true
		return false, nil
	}
	if isCosmetic(line) {
		return false, nil
	}
	word, rest := cutWord(cutComment(line))
	if name, ok := strings.CutPrefix(word, "||"); ok {
		name = strings.TrimSuffix(strings.TrimSuffix(name, "|"), "^")
		// "||ads." is the start of a name, and not the top-level name "ads".
		return (strings.Contains(word, "^") || hasInnerDot(name)) && d.add(name, number) == nil, nil
	}
	if rest != "" {
		if _, notAddr := netip.ParseAddr(word); notAddr == nil {
			return d.addHosts(rest, number), nil
		}
	}
	switch {
	case strings.ContainsAny(word[:1], "|@/") || strings.ContainsAny(word, "$^"):
		return false, nil
	case d.adblock:
		return rest == "" && hasInnerDot(word) && d.add(word, number) == nil, nil
	case rest != "":
		return false, errWords(line)
	case strings.Contains(word, "=/"):
		return false, fmt.Errorf("%.80q is dnsmasq's syntax: download the list as names, as a hosts file or in Adblock form", line)
	}
	if err = d.add(word, number); errors.Is(err, errAddress) {
		return false, nil
	}
	return err == nil, err
}

// addHosts adds the names of a hosts-file line, except the machine's own:
// "127.0.0.1 local" must not deny cluster.local.
func (d *denyReader) addHosts(names string, number int) (added bool) {
	for names != "" {
		var name string
		name, names = cutWord(names)
		if hasInnerDot(name) && !strings.EqualFold(name, "localhost.localdomain") && d.add(name, number) == nil {
			added = true
		}
	}
	return added
}

func hasInnerDot(name string) bool { return strings.Contains(strings.Trim(name, "."), ".") }

func (d *denyReader) add(name string, number int) error {
	pattern, err := ParseDenyPattern(name)
	if err == nil {
		d.insert(pattern, number)
	}
	return err
}
