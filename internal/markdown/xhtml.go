package markdown

import (
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// FromXHTML respells XHTML as HTML. An HTML parser takes <script/> for a start tag, which
// swallows the rest of the page, and a CDATA section for a comment. An XML parser would
// refuse the many such pages that are not well formed.
func FromXHTML(source string) string {
	var out strings.Builder
	out.Grow(len(source))
	tokens := html.NewTokenizer(strings.NewReader(source))
	tokens.AllowCDATA(true)
	for {
		kind := tokens.Next()
		raw := tokens.Raw()
		switch {
		case kind == html.ErrorToken:
			return out.String()
		case kind == html.TextToken && strings.HasPrefix(string(raw), "<![CDATA["):
			text := strings.TrimSuffix(string(raw[len("<![CDATA["):]), "]]>")
			out.WriteString(html.EscapeString(text))
		case kind == html.SelfClosingTagToken:
			tag := string(raw)
			name, _ := tokens.TagName()
			tokens.NextIsNotRawText()
			if atom.Lookup(name) == atom.Br { // </br> would be a second line break.
				out.WriteString(tag)
			} else {
				out.WriteString(strings.TrimSuffix(tag, "/>") + "></" + string(name) + ">")
			}
		default:
			out.Write(raw)
		}
	}
}
