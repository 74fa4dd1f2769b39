package markdown

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	whatwg "github.com/nlnwa/whatwg-url/url"
)

// gap is what must stand between the text so far and the next. It is written only when more
// text comes, and the widest gap that was asked for wins. So no element can join two words.
type gap uint8

const (
	gapNone  gap = iota
	gapEdge      // an element that leaves no mark starts or ends
	gapSeam      // two inline elements touch
	gapTwins     // two inline elements of one kind touch
	gapSpace
	gapLine
	gapParagraph
)

// A container is a list item or a quotation, which puts a prefix before each of its lines.
type container struct {
	first, rest string
	started     bool
}

// A style is emphasis or a link. It is opened at its first word and closed at the end of each line.
type style struct {
	open, close string
	isOpen      bool
}

// oneLine is the state inside a heading or a table cell, where Markdown allows no line break.
type oneLine struct {
	separator string // stands for a line break; empty outside such a line
	start     int
}

const cellBreak = "<br>"

type writer struct {
	base *whatwg.Url

	out        []byte
	blocks     []block
	gap        gap
	lineStart  int  // where the text of this line starts, after its prefixes
	codeEnd    int  // where the last code span ends
	last       rune // of the last word
	containers []container
	styles     []style
	oneLine    oneLine
	inLink     bool
	region     region
}

func (w *writer) full() bool { return len(w.out) > MaxBytes }

func (w *writer) inCell() bool { return w.oneLine.separator == cellBreak }

func (w *writer) write(s string) { w.out = append(w.out, s...) }

// writeVerbatim writes code or a URL, in which only a table's column separator needs an escape.
func (w *writer) writeVerbatim(s string) {
	if w.inCell() {
		s = strings.ReplaceAll(s, "|", `\|`)
	}
	w.write(s)
}

func (w *writer) separate(g gap) { w.gap = max(w.gap, g) }

// writeGap writes the gap that is due.
func (w *writer) writeGap() {
	atStart := len(w.out) == w.lineStart
	switch {
	case w.gap == gapSpace && !atStart:
		w.write(" ")
	case w.gap >= gapLine && w.oneLine.separator != "":
		w.closeStyles(0)
		if len(w.out) > w.oneLine.start {
			w.write(w.oneLine.separator)
		}
		w.writePrefixes(false)
	case w.gap >= gapLine:
		w.closeStyles(0)
		w.endLine()
		w.writePrefixes(true)
	}
	w.gap = gapNone
}

func (w *writer) endLine() {
	if len(w.out) > 0 {
		w.write("\n")
	}
	if w.gap < gapParagraph {
		return
	}
	if len(w.out) > 0 {
		for _, c := range w.containers {
			if c.started {
				w.write(c.rest)
			}
		}
		w.out = append(bytes.TrimRight(w.out, " "), '\n')
	}
	if len(w.containers) == 0 || !w.containers[0].started {
		w.blocks = append(w.blocks, newBlock(len(w.blocks), len(w.out)))
	}
}

func (w *writer) writePrefixes(newLine bool) {
	for i := range w.containers {
		c := &w.containers[i]
		if !c.started {
			w.write(c.first)
		} else if newLine {
			w.write(c.rest)
		}
		c.started = true
	}
	w.lineStart = len(w.out)
}

// beginWord writes all that is due before a word that starts with next.
func (w *writer) beginWord(next rune) {
	if startsNewWord(w.gap, w.last, next) {
		w.gap = gapSpace
	}
	w.writeGap()
	for i := range w.styles {
		if s := &w.styles[i]; !s.isOpen {
			if s.open == "[" && bytes.HasSuffix(w.out, []byte("!")) { // It would make the link an image.
				w.write(" ")
			}
			w.write(s.open)
			s.isOpen = true
		}
	}
}

// closeStyles closes the styles from the given depth inwards.
func (w *writer) closeStyles(depth int) {
	for i := len(w.styles) - 1; i >= depth; i-- {
		s := &w.styles[i]
		if !s.isOpen {
			continue
		}
		w.writeVerbatim(s.close)
		s.isOpen = false
		if s.open == "[" { // A link around many lines gives its URL once.
			*s = style{}
		}
	}
}

// text writes running text, with its white space collapsed. It reports whether there was a word.
func (w *writer) text(s string) (wrote bool) {
	for s != "" && !w.full() {
		end := strings.IndexFunc(s, unicode.IsSpace)
		if end < 0 {
			end = len(s)
		}
		if end > 0 {
			w.word(s[:end])
			wrote = true
		}
		if end < len(s) {
			w.separate(gapSpace)
		}
		s = strings.TrimLeftFunc(s[end:], unicode.IsSpace)
	}
	return wrote
}

func (w *writer) word(word string) {
	first, _ := utf8.DecodeRuneInString(word)
	w.beginWord(first)
	w.last, _ = utf8.DecodeLastRuneInString(word)
	if len(w.out) == w.lineStart && w.oneLine.separator == "" {
		word = w.escapeLineStart(word)
	}
	done := 0
	for i := range len(word) {
		if mayBeMarkup[word[i]] && w.isMarkup(word, i) {
			w.write(word[done:i])
			w.write(`\`)
			done = i
		}
	}
	w.write(word[done:])
}
