package markdown

import (
	"cmp"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	readability "codeberg.org/readeck/go-readability/v2"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// A block is a paragraph, heading, list, table or code block that is inside no other.
type block struct {
	start int // in the Markdown
	// label is given to each text node of the block as its attributes, which survive readability's copying.
	label []html.Attribute
	// weight is its bytes of running text, less those of navigation.
	weight int
	inMain bool
}

func newBlock(number, start int) block {
	return block{start: start, label: []html.Attribute{{Val: strconv.Itoa(number)}}}
}

// region is what the elements around a text say about it.
type region struct {
	isMain, isChrome, isHeading bool
	// Menus link to pages. A table of contents links to sections, and may stand amid the content.
	linksToPage, linksToSection bool
}

// enter returns the region inside n.
func (r region) enter(n *html.Node) region {
	switch cmp.Or(attr(n, "role"), n.Data) {
	case "main":
		r = region{isMain: true}
	case "nav", "navigation", "aside", "complementary", "footer", "contentinfo", "banner", "dialog", "search", "select":
		r.isChrome = true
	case "h1", "h2", "h3", "h4", "h5", "h6":
		r.isHeading = true
	}
	if n.DataAtom == atom.A && hasAttr(n, "href") {
		_, fragment, _ := strings.Cut(attr(n, "href"), "#")
		r.linksToPage, r.linksToSection = fragment == "", fragment != ""
	}
	return r
}

// weight is what one byte of text in r adds to its block.
func (r region) weight() int {
	switch {
	case r.isChrome, r.linksToPage && !r.isHeading:
		return -1
	case r.linksToSection && !r.isHeading:
		return 0
	default:
		return 1
	}
}

// label records that a text node is part of the current block.
func (w *writer) label(text *html.Node) {
	if len(w.blocks) == 0 {
		return
	}
	b := &w.blocks[len(w.blocks)-1]
	text.Attr = b.label
	b.weight += w.region.weight() * len(strings.TrimSpace(text.Data))
	b.inMain = w.region.isMain
}

// Span is a part of a text, in bytes.
type Span struct{ Start, End int }

// Article returns the part of Text that is the page's main content, or all of it if none is found.
// Call it once.
//
// Readability only says where to look. Its own version of the content lacks whatever looks like
// clutter, such as some tables and comments in code, and of a manual it often takes one section.
func (p *Page) Article() Span {
	first, last := p.readable()
	if last < 0 {
		return Span{0, len(p.Text)}
	}
	// On a page of links, readability takes the small print for the content.
	inMain := func(b block) bool { return b.inMain }
	if main := slices.IndexFunc(p.blocks, inMain); main >= 0 && !slices.ContainsFunc(p.blocks[first:last+1], inMain) {
		first, last = min(first, main), max(last, main)
	}
	first, last = p.widen(first, -1), p.widen(last, +1)
	for last+1 < len(p.blocks) && p.blocks[last].inMain && p.blocks[last+1].inMain {
		last++
	}
	end := len(p.Text)
	if last+1 < len(p.blocks) {
		end = p.blocks[last+1].start
	}
	return Span{p.blocks[first].start, len(strings.TrimRight(p.Text[:end], "\n"))}
}

// readable returns the first and last block that readability takes text from. Last is -1 if there is none.
func (p *Page) readable() (first, last int) {
	first, last = len(p.blocks), -1
	parser := readability.NewParser()
	parser.Logger = slog.New(slog.DiscardHandler)
	parser.DisableJSONLD = true
	parser.KeepClasses = true
	if !parser.CheckDocument(p.doc) {
		return first, last
	}
	article, err := parser.ParseAndMutate(p.doc, nil)
	if err != nil || article.Node == nil {
		return first, last
	}
	for n := range article.Node.Descendants() {
		if n.Type == html.TextNode && len(n.Attr) == 1 {
			number, _ := strconv.Atoi(n.Attr[0].Val) // newBlock wrote it.
			first = min(first, number)
			last = max(last, number)
		}
	}
	return first, last
}

// widen moves an edge of the content outwards, to the block at which it has gained the most weight.
func (p *Page) widen(edge, step int) int {
	gain := 0
	for i := edge + step; 0 <= i && i < len(p.blocks); i += step {
		gain += p.blocks[i].weight
		if gain > 0 {
			edge, gain = i, 0
		}
	}
	return edge
}
