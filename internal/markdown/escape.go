package markdown

import (
	"regexp"
	"strings"
)

// A model reads the Markdown as it stands and may copy from it, so a character is
// escaped only where it would be taken for markup.

var mayBeMarkup = [256]bool{'\\': true, '*': true, '_': true, '`': true, '[': true, ']': true, '<': true, '|': true, '~': true, '&': true}

// lineMarker matches a word that would start a heading, list, quotation or rule.
var lineMarker = regexp.MustCompile(`^(\d{1,9}[.)]|#+|-+|=+|\+)$|^>`)

var entity = regexp.MustCompile(`^&#?[0-9A-Za-z]{1,32};`)

// isMarkup reports whether word[i] needs a backslash.
func (w *writer) isMarkup(word string, i int) bool {
	var before, after byte
	if i > 0 {
		before = word[i-1]
	}
	if i+1 < len(word) {
		after = word[i+1]
	}
	switch word[i] {
	case '\\':
		return !isAlphanumeric(after)
	case '_':
		return !isAlphanumeric(before) || !isAlphanumeric(after)
	case '[':
		return w.inLink
	case ']':
		return w.inLink || after == '(' || after == ':'
	case '<':
		return isAlphanumeric(after) && after > '9' || after == '/' || after == '!' || after == '?'
	case '&':
		return entity.MatchString(word[i:])
	case '|':
		return w.inCell()
	case '~':
		return after == '~' || before == '~'
	default:
		return true
	}
}

// escapeLineStart writes the start of a line's first word if that needs a backslash, and returns the rest.
func (w *writer) escapeLineStart(word string) string {
	if word[0] > '>' || !lineMarker.MatchString(word) {
		return word
	}
	rest := strings.TrimLeft(word, "0123456789")
	w.write(word[:len(word)-len(rest)])
	w.write(`\`)
	return rest
}

func isAlphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c >= 0x80
}
