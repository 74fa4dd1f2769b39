package markdown

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// layout is how an element stands among its neighbours, after the Rendering section of the HTML Standard.
type layout uint8

const (
	layoutInline layout = iota // its text runs on with theirs
	layoutBox                  // it is a box within the line
	layoutLine                 // it has lines of its own
	layoutBlock                // it has paragraphs of its own
	layoutNone                 // it is never shown
)

var styledAsBox = regexp.MustCompile(`(?i)display\s*:\s*(block|none|flex|grid|table|list-item|inline-)|float\s*:\s*[lr]`)

func layoutOf(n *html.Node) layout {
	switch n.DataAtom {
	case atom.Style, atom.Head, atom.Noembed, atom.Datalist, atom.Rp:
		return layoutNone
	case atom.Script:
		if isTeX(n) {
			return layoutBox
		}
		return layoutNone
	case atom.Title:
		if n.Namespace == "" {
			return layoutNone
		}
	case atom.Template:
		if !hasAttr(n, "shadowrootmode") {
			return layoutNone
		}
	case atom.Address, atom.Article, atom.Aside, atom.Blockquote, atom.Body, atom.Caption, atom.Center, atom.Dd,
		atom.Details, atom.Dialog, atom.Dir, atom.Div, atom.Dl, atom.Dt, atom.Fieldset, atom.Figcaption, atom.Figure,
		atom.Footer, atom.Form, atom.H1, atom.H2, atom.H3, atom.H4, atom.H5, atom.H6, atom.Header, atom.Hgroup, atom.Hr,
		atom.Legend, atom.Listing, atom.Main, atom.Menu, atom.Nav, atom.Ol, atom.P, atom.Plaintext, atom.Pre, atom.Search,
		atom.Section, atom.Summary, atom.Table, atom.Td, atom.Textarea, atom.Th, atom.Ul, atom.Xmp:
		return layoutBlock
	case atom.Br, atom.Frame, atom.Li, atom.Optgroup, atom.Option, atom.Tr:
		return layoutLine
	case atom.Audio, atom.Button, atom.Canvas, atom.Embed, atom.Iframe, atom.Img, atom.Input, atom.Marquee, atom.Meter,
		atom.Object, atom.Progress, atom.Rt, atom.Select, atom.Video:
		return layoutBox
	}
	if n.Namespace == "svg" && (n.Data == "defs" || n.Data == "symbol") {
		return layoutNone
	}
	// The parts of a formula or a drawing are each placed on their own. What a page hides, it may
	// show at a click, so that is written too.
	if n.Namespace != "" && n.Data != "tspan" || hasAttr(n, "hidden") || styledAsBox.MatchString(attr(n, "style")) {
		return layoutBox
	}
	return layoutInline
}

// attrText returns the text that an element shows from its attributes.
func attrText(n *html.Node) string {
	switch n.DataAtom {
	case atom.Img:
		return attr(n, "alt")
	case atom.Optgroup, atom.Option:
		return attr(n, "label")
	case atom.Input:
		switch strings.ToLower(attr(n, "type")) {
		case "hidden", "password":
			return ""
		case "checkbox", "radio":
			if hasAttr(n, "checked") {
				return "[x]"
			}
			return "[ ]"
		}
		return cmp.Or(attr(n, "alt"), attr(n, "value"), attr(n, "placeholder"))
	}
	return ""
}

// textSize returns about how many bytes of text n shows. It stops counting at enough.
func textSize(n *html.Node, enough int) int {
	switch {
	case n.Type == html.TextNode:
		return len(strings.TrimSpace(n.Data))
	case n.Type != html.ElementNode || layoutOf(n) == layoutNone:
		return 0
	}
	size := len(attrText(n))
	for child := n.FirstChild; child != nil && size < enough; child = child.NextSibling {
		size += textSize(child, enough-size)
	}
	return size
}

func hasText(n *html.Node) bool { return textSize(n, 1) > 0 }

func attr(n *html.Node, key string) string {
	for _, a := range n.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}

func hasAttr(n *html.Node, key string) bool {
	for _, a := range n.Attr {
		if a.Key == key {
			return true
		}
	}
	return false
}

func intAttr(n *html.Node, key string, otherwise int) int {
	text := strings.TrimSpace(attr(n, key))
	if text == "" {
		return otherwise
	}
	number, err := strconv.Atoi(text)
	if err != nil {
		return otherwise
	}
	return number
}
