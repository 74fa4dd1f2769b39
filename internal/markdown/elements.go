package markdown

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

var gaps = [...]gap{layoutInline: gapNone, layoutBox: gapSpace, layoutLine: gapLine, layoutBlock: gapParagraph}

func (w *writer) children(n *html.Node) {
	for child := n.FirstChild; child != nil && !w.full(); child = child.NextSibling {
		w.node(child)
	}
}

func (w *writer) node(n *html.Node) {
	if n.Type == html.TextNode && w.text(n.Data) {
		w.label(n)
	}
	if n.Type != html.ElementNode {
		return
	}
	layout := layoutOf(n)
	if layout == layoutNone {
		return
	}
	around := gaps[layout]
	switch {
	case n.DataAtom == atom.Br && w.gap == gapLine:
		around = gapParagraph
	case isList(n) && n.Parent.DataAtom == atom.Li:
		around = gapLine
	case layout == layoutInline:
		w.separate(seamBefore(n))
		if isUnmarked(n) {
			around = gapEdge
		}
	}
	w.separate(around)
	outer := w.region
	w.region = outer.enter(n)
	before := len(w.out)
	switch {
	case n.Namespace == "":
		w.element(n)
	case isFormulaPart(n):
		w.formulaPart(n)
	default:
		w.children(n)
	}
	if len(w.out) == before && !w.inLink && (w.inCell() || attr(n, "role") == "img") {
		w.icon(n)
	}
	w.region = outer
	w.separate(around)
}

// icon writes the name of an element that showed no text. In a table, a tick is often all that a cell says.
func (w *writer) icon(n *html.Node) {
	if name := cmp.Or(attr(n, "aria-label"), attr(n, "title")); name != "" {
		w.text(" " + name + " ")
	}
}

func (w *writer) element(n *html.Node) {
	switch n.DataAtom {
	case atom.H1, atom.H2, atom.H3, atom.H4, atom.H5, atom.H6:
		w.heading(n)
	case atom.Ul, atom.Ol, atom.Menu, atom.Dir:
		w.list(n)
	case atom.Li:
		w.contain(n, "- ", "  ")
	case atom.Blockquote:
		w.contain(n, "> ", "> ")
	case atom.Table:
		w.table(n)
	case atom.Pre, atom.Listing, atom.Plaintext, atom.Textarea, atom.Xmp:
		w.codeBlock(n)
	case atom.Code, atom.Kbd, atom.Samp, atom.Tt, atom.Script:
		w.codeSpan(n)
	case atom.Hr:
		w.writeGap()
		w.write("* * *")
	case atom.A:
		w.link(n)
	case atom.Img:
		w.image(n)
	case atom.Iframe, atom.Frame:
		w.frame(n)
	case atom.B, atom.Strong:
		w.styled(n, "**", "**")
	case atom.I, atom.Em:
		w.styled(n, "*", "*")
	case atom.Del, atom.S, atom.Strike:
		w.styled(n, "~~", "~~")
	case atom.Sub:
		w.styled(n, "<sub>", "</sub>")
	case atom.Sup:
		w.styled(n, "<sup>", "</sup>")
	case atom.Q:
		w.styled(n, "“", "”")
	case atom.Noframes: // The parser leaves its markup as text.
		w.markup(n.FirstChild)
	default:
		if w.text(attrText(n)) {
			w.separate(gapSpace)
		}
		w.children(n)
	}
}

func (w *writer) markup(text *html.Node) {
	if text == nil {
		return
	}
	doc, err := html.Parse(strings.NewReader(text.Data))
	if err != nil {
		w.text(text.Data)
		return
	}
	w.children(doc)
}

func (w *writer) heading(n *html.Node) {
	switch {
	case w.oneLine.separator != "":
		w.styled(n, "**", "**")
	case !hasText(n):
		w.children(n)
	default:
		w.writeGap()
		w.write("######"[:n.Data[1]-'0'] + " ")
		w.onOneLine(n, " ")
	}
}

// onOneLine writes the children of n with separator in place of each line break.
func (w *writer) onOneLine(n *html.Node, separator string) {
	w.oneLine = oneLine{separator, len(w.out)}
	w.lineStart = len(w.out)
	w.children(n)
	w.closeStyles(0)
	w.oneLine = oneLine{}
	w.gap = gapNone
}

func isList(n *html.Node) bool { return n.DataAtom == atom.Ul || n.DataAtom == atom.Ol }

func isItem(n *html.Node) bool { return n.DataAtom == atom.Li }

func (w *writer) list(n *html.Node) {
	if n.DataAtom != atom.Ol {
		w.children(n)
		return
	}
	number, step := 1, 1
	if hasAttr(n, "reversed") {
		number, step = 0, -1
		for child := range n.ChildNodes() {
			if isItem(child) {
				number++
			}
		}
	}
	number = intAttr(n, "start", number)
	for child := range n.ChildNodes() {
		if !isItem(child) {
			w.node(child)
			continue
		}
		number = intAttr(child, "value", number)
		marker := strconv.Itoa(number) + ". "
		w.contain(child, marker, strings.Repeat(" ", len(marker)))
		number += step
	}
}

func (w *writer) contain(n *html.Node, first, rest string) {
	w.separate(gapLine)
	w.containers = append(w.containers, container{first: first, rest: rest})
	w.children(n)
	w.containers = w.containers[:len(w.containers)-1]
	w.separate(gapLine)
}

func (w *writer) styled(n *html.Node, opener, closer string) {
	// Emphasis within the same emphasis would read as another kind.
	if opener == closer && slices.ContainsFunc(w.styles, func(s style) bool { return s.open == opener }) {
		w.children(n)
		return
	}
	w.withStyle(opener, closer, func() { w.children(n) })
}

func (w *writer) withStyle(opener, closer string, content func()) {
	depth := len(w.styles)
	w.styles = append(w.styles, style{open: opener, close: closer})
	content()
	w.closeStyles(depth)
	w.styles = w.styles[:depth]
}

func (w *writer) link(n *html.Node) {
	target := w.destination(n, "href")
	if target == "" || w.inLink {
		w.children(n)
		return
	}
	w.withLink(target, func() {
		before := len(w.out)
		w.children(n)
		if len(w.out) == before {
			w.icon(n)
		}
	})
}

func (w *writer) withLink(target string, content func()) {
	outer := w.inLink
	w.inLink = true
	w.withStyle("[", "]("+target+")", content)
	w.inLink = outer
}

func (w *writer) image(n *html.Node) {
	alt, target := attr(n, "alt"), w.destination(n, "src")
	isDecoration := alt == "" && hasAttr(n, "alt")
	if target == "" || isDecoration {
		w.text(alt)
		return
	}
	w.beginWord('!')
	w.write("![")
	outer := w.inLink
	w.inLink = true
	w.text(strings.TrimSpace(alt))
	w.inLink = outer
	w.writeVerbatim("](" + target + ")")
}

// frame writes a link in place of a page within the page.
func (w *writer) frame(n *html.Node) {
	if source := attr(n, "srcdoc"); source != "" {
		w.markup(&html.Node{Data: source})
	} else if target := w.destination(n, "src"); target != "" {
		w.withLink(target, func() { w.text("Embedded page " + attr(n, "title")) })
	}
}

// destination returns the absolute URL in an attribute, or "" if there is none that can be fetched or followed.
func (w *writer) destination(n *html.Node, key string) string {
	ref := attr(n, key)
	if ref == "" || strings.HasPrefix(ref, "data:") {
		return ""
	}
	u, err := w.base.Parse(ref)
	if err != nil || u.Scheme() == "javascript" || u.Scheme() == "data" {
		return ""
	}
	target := u.Href(false)
	if strings.Contains(target, " ") || strings.Count(target, "(") != strings.Count(target, ")") {
		return "<" + target + ">"
	}
	return target
}
