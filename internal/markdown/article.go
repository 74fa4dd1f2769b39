package markdown

import (
	"log/slog"
	"strconv"
	"strings"

	readability "codeberg.org/readeck/go-readability/v2"
	"golang.org/x/net/html"
)

// A block is a paragraph, heading, list, table or code block that is inside no other.
type block struct {
	start int // in the Markdown
	// label is given to each text node of the block as its attributes, which survive readability's copying.
	label []html.Attribute
}

func newBlock(number, start int) block {
	return block{start, []html.Attribute{{Val: strconv.Itoa(number)}}}
}

// Span is a part of a text, in bytes.
type Span struct{ Start, End int }

// Article returns the part of Text that is the page's main content, or all of it if none is found.
// Call it once.
//
// Readability only says where the content starts and ends. Its own version of the content is
// not used, since that lacks whatever looks like clutter: some tables, lists and comments in code.
func (p *Page) Article() Span {
	whole := Span{0, len(p.Text)}
	parser := readability.NewParser()
	parser.Logger = slog.New(slog.DiscardHandler)
	parser.DisableJSONLD = true
	parser.KeepClasses = true
	if !parser.CheckDocument(p.doc) {
		return whole
	}
	article, err := parser.ParseAndMutate(p.doc, nil)
	if err != nil || article.Node == nil {
		return whole
	}
	first, last := len(p.blocks), -1
	for n := range article.Node.Descendants() {
		if n.Type == html.TextNode && len(n.Attr) == 1 {
			number, _ := strconv.Atoi(n.Attr[0].Val) // newBlock wrote it.
			first = min(first, number)
			last = max(last, number)
		}
	}
	if last < 0 {
		return whole
	}
	// Readability takes the byline and the headline out of the content.
	if first > 0 && article.Byline() != "" && strings.Contains(p.blockText(first-1), article.Byline()) {
		first--
	}
	if first > 0 && strings.HasPrefix(p.blockText(first-1), "#") {
		first--
	}
	return Span{p.blocks[first].start, p.blocks[last].start + len(p.blockText(last))}
}

func (p *Page) blockText(number int) string {
	end := len(p.Text)
	if number+1 < len(p.blocks) {
		end = p.blocks[number+1].start
	}
	return strings.TrimRight(p.Text[p.blocks[number].start:end], "\n")
}
