package markdown

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

var languageClass = regexp.MustCompile(`\blang(?:uage)?-([\w+#-]+)`)

// lineNumberClasses are those of Chroma, Pygments and others, whose style sheets set a number apart from its line.
var lineNumberClasses = []string{"ln", "lineno", "linenos", "line-number"}

func (w *writer) codeBlock(n *html.Node) {
	code := strings.TrimRightFunc(string(appendCode(nil, n)), unicode.IsSpace)
	if code == "" {
		return
	}
	if w.oneLine.separator != "" {
		for line := range strings.Lines(code) {
			w.backticked(strings.TrimRightFunc(line, unicode.IsSpace))
			w.separate(gapLine)
		}
	} else {
		fence := backticks(code, 3)
		w.line(fence + language(n))
		for line := range strings.Lines(code) {
			w.line(strings.TrimSuffix(line, "\n"))
		}
		w.line(fence)
	}
	w.labelAll(n)
}

func (w *writer) line(text string) {
	if !w.full() {
		w.writeGap()
		w.write(text)
		w.separate(gapLine)
	}
}

func (w *writer) labelAll(n *html.Node) {
	for child := range n.Descendants() {
		if child.Type == html.TextNode {
			w.label(child)
		}
	}
}

func language(pre *html.Node) string {
	classes := attr(pre, "class")
	if pre.FirstChild != nil {
		classes += " " + attr(pre.FirstChild, "class")
	}
	if match := languageClass.FindStringSubmatch(classes); match != nil {
		return match[1]
	}
	return ""
}

// appendCode appends the text below n with its white space as it is.
func appendCode(code []byte, n *html.Node) []byte {
	for child := range n.ChildNodes() {
		if child.Type == html.TextNode {
			code = append(code, child.Data...)
		}
		if child.Type != html.ElementNode {
			continue
		}
		layout := layoutOf(child)
		switch {
		case layout == layoutNone, child.DataAtom == atom.Iframe:
		case child.DataAtom == atom.Br:
			code = append(code, '\n')
		case child.DataAtom == atom.Sub, child.DataAtom == atom.Sup, child.DataAtom == atom.Del:
			code = append(code, "<"+child.Data+">"...)
			code = appendCode(code, child)
			code = append(code, "</"+child.Data+">"...)
		case layout == layoutInline:
			class := attr(child, "class")
			if class == "line" && seamBefore(child) == gapTwins {
				code = endWith(code, '\n')
			}
			code = appendCode(code, child)
			if slices.Contains(lineNumberClasses, class) {
				code = endWith(code, ' ')
			}
		default:
			separator := byte('\n')
			if layout == layoutBox || isCell(child) {
				separator = ' '
			}
			code = append(endWith(code, separator), attrText(child)...)
			code = appendCode(endWith(code, separator), child)
			code = endWith(code, separator)
		}
	}
	return code
}

// endWith adds a separator, unless the code is at the start of a line or has it already.
func endWith(code []byte, separator byte) []byte {
	if len(code) == 0 || bytes.HasSuffix(code, []byte{'\n'}) || bytes.HasSuffix(code, []byte{separator}) {
		return code
	}
	return append(code, separator)
}

func (w *writer) codeSpan(n *html.Node) {
	for child := range n.Descendants() {
		// Backticks can hold no link or paragraph, and those matter more.
		if child.Type == html.ElementNode && (child.DataAtom == atom.A || layoutOf(child) != layoutInline) {
			w.children(n)
			return
		}
	}
	code := string(appendCode(nil, n))
	if strings.TrimLeftFunc(code, unicode.IsSpace) != code {
		w.separate(gapSpace)
	}
	if w.backticked(strings.Join(strings.Fields(code), " ")) {
		w.labelAll(n)
	}
	if strings.TrimRightFunc(code, unicode.IsSpace) != code {
		w.separate(gapSpace)
	}
}

// backticked writes one line of code, and reports whether there was any.
func (w *writer) backticked(code string) bool {
	if code == "" {
		return false
	}
	first, _ := utf8.DecodeRuneInString(code)
	w.beginWord(first)
	w.last, _ = utf8.DecodeLastRuneInString(code)
	fence := backticks(code, 1)
	if len(fence) > 1 {
		code = " " + code + " "
	}
	// Two fences that touch would read as one, so such spans are joined or else set apart.
	switch {
	case len(w.out) != w.codeEnd || len(w.out) == 0:
		w.write(fence)
	case len(fence) == 1 && !bytes.HasSuffix(w.out, []byte("``")):
		w.out = w.out[:len(w.out)-1]
	default:
		w.write(" " + fence)
	}
	w.writeVerbatim(code)
	w.write(fence)
	w.codeEnd = len(w.out)
	return true
}

// backticks returns a fence that is longer than any run of backticks in code.
func backticks(code string, atLeast int) string {
	run := 0
	for i := range len(code) {
		run++
		if code[i] != '`' {
			run = 0
		}
		atLeast = max(atLeast, run+1)
	}
	return strings.Repeat("`", atLeast)
}
