package markdown

import (
	"unicode"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// Style sheets, which are not read, often set inline elements apart. These rules guess
// where, so that <span>10</span><span>20</span> does not become 1020.

// seamBefore returns the gap between an inline element and the element that it touches, if there is one.
func seamBefore(n *html.Node) gap {
	before := n.PrevSibling
	for before != nil && before.Type == html.CommentNode {
		before = before.PrevSibling
	}
	switch {
	case before == nil || before.Type != html.ElementNode || before.DataAtom == atom.Wbr || n.FirstChild == nil:
		return gapNone
	case before.Data == n.Data && before.FirstChild != nil && n.DataAtom != atom.Code:
		return gapTwins
	default:
		return gapSeam
	}
}

// isUnmarked reports whether the Markdown shows nothing of where an inline element starts and ends.
func isUnmarked(n *html.Node) bool {
	switch n.DataAtom {
	case atom.Span, atom.Small, atom.Big, atom.Font, atom.Label, atom.Time, atom.Data, atom.Ins, 0:
		return true
	default:
		return n.FirstChild == nil && n.DataAtom != atom.Wbr
	}
}

// startsNewWord reports whether a gap that is less than a space, between last and next, needs one.
func startsNewWord(g gap, last, next rune) bool {
	endsNumber := unicode.IsDigit(last) || last == '%'
	startsNumber := unicode.IsDigit(next) || unicode.Is(unicode.Sc, next)
	switch g {
	case gapEdge:
		return unicode.IsDigit(last) && unicode.IsDigit(next)
	case gapSeam:
		return (endsNumber || unicode.IsLower(last)) && (startsNumber || unicode.IsUpper(next))
	case gapTwins:
		return (endsNumber || unicode.IsLetter(last)) && (startsNumber || unicode.IsLetter(next))
	default:
		return false
	}
}
