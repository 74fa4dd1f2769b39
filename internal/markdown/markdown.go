// Package markdown turns an HTML page into Markdown for a model to read, and finds its main content.
//
// Every word that a browser would show is written, in order and apart from its neighbours.
// The page is walked once. A general converter took nearly half of the time of a whole fetch,
// and joined the text of cells, options and exponents.
package markdown

import (
	"errors"
	"strings"

	whatwg "github.com/nlnwa/whatwg-url/url"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// MaxBytes limits the Markdown of a page, which links and indentation can make far longer than its HTML.
const MaxBytes = 64 << 20

// ErrTooLong is the error for a page whose Markdown passes MaxBytes.
var ErrTooLong = errors.New("the Markdown is too long")

// Page is a converted page.
type Page struct {
	Title string
	Text  string

	doc    *html.Node
	blocks []block
}

// Convert converts a page in UTF-8. Its links are made absolute against pageURL.
func Convert(source, pageURL string) (*Page, error) {
	// No script will run, so what <noscript> holds is part of the page.
	doc, err := html.ParseWithOptions(strings.NewReader(source), html.ParseOptionEnableScripting(false))
	if err != nil {
		return nil, err
	}
	base, err := whatwg.Parse(pageURL)
	if err != nil {
		return nil, err
	}
	title, baseHref := metadata(doc)
	declared, err := base.Parse(baseHref)
	if err == nil {
		base = declared
	}
	w := writer{base: base, out: make([]byte, 0, len(source)), gap: gapParagraph}
	w.children(doc)
	if w.full() {
		return nil, ErrTooLong
	}
	return &Page{Title: title, Text: string(w.out), doc: doc, blocks: w.blocks}, nil
}

// metadata returns the page's first title and first base URL.
func metadata(doc *html.Node) (title, base string) {
	for n := range doc.Descendants() {
		switch {
		case n.Namespace != "":
		case n.DataAtom == atom.Title && title == "" && n.FirstChild != nil:
			title = strings.Join(strings.Fields(n.FirstChild.Data), " ")
		case n.DataAtom == atom.Base && base == "":
			base = attr(n, "href")
		}
	}
	return title, base
}
