package main

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html"
	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

const (
	xhtmlType = "application/xhtml+xml"
	// prologue is the part of a document in which it says what it is, as in the HTML Standard.
	prologue = 1024
)

// xmlDeclaration finds the encoding of any version of XML, whereas encoding/xml refuses all but 1.0.
var xmlDeclaration = regexp.MustCompile(`^\s*<\?xml[^>]*\sencoding\s*=\s*["']([^"']*)`)

// document is a response as it came, but for compression.
type document struct {
	Body        []byte
	ContentType string
	URL         string
}

// content is a page as text.
type content struct {
	Text string
	// Notes tell the reader of whatever may be missing from Text, or wrong in it.
	Notes []string
}

func (d document) mediaType() string {
	declared, _, _ := strings.Cut(d.ContentType, ";")
	mediaType, _, _ := mime.ParseMediaType(declared)
	if mediaType == "" {
		mediaType, _, _ = mime.ParseMediaType(http.DetectContentType(d.Body))
	}
	return mediaType
}

func (d document) start() []byte { return d.Body[:min(len(d.Body), prologue)] }

func (d document) isHTML() bool { return d.mediaType() == "text/html" || d.mediaType() == xhtmlType }

// isXHTML is also true of the XHTML that is served as HTML, as most is.
func (d document) isXHTML() bool {
	return d.mediaType() == xhtmlType || bytes.Contains(d.start(), []byte("://www.w3.org/1999/xhtml"))
}

// hasSyntax reports whether the media type is, or is built on, "json" or "xml".
func (d document) hasSyntax(syntax string) bool {
	return strings.HasSuffix(d.mediaType(), "/"+syntax) || strings.HasSuffix(d.mediaType(), "+"+syntax)
}

// decode returns the body in UTF-8.
func (d document) decode() (content, error) {
	isText := strings.HasPrefix(d.mediaType(), "text/") || d.hasSyntax("json") || d.hasSyntax("xml") ||
		strings.HasPrefix(http.DetectContentType(d.Body), "text/")
	if !isText {
		return content{}, failure(fmt.Sprintf("the content is not text but %.100s", d.mediaType()))
	}
	enc, name, guessed := d.encoding()
	var text strings.Builder
	text.Grow(len(d.Body))
	_, err := io.Copy(&text, enc.NewDecoder().Reader(bytes.NewReader(d.Body)))
	c := content{Text: strings.TrimPrefix(text.String(), "\ufeff")}
	if guessed {
		c.Notes = append(c.Notes, "The page is not UTF-8 and was read as "+name+", so letters beyond ASCII may be wrong.")
	}
	if strings.Contains(c.Text, "\ufffd") {
		c.Notes = append(c.Notes, "Where the page has bytes that are not "+name+", \ufffd stands for them.")
	}
	return c, err
}

// encoding applies the rule of the document's own format.
func (d document) encoding() (enc encoding.Encoding, name string, guessed bool) {
	if d.hasSyntax("json") && utf8.Valid(d.Body) { // RFC 8259: a charset parameter has no effect.
		return unicode.UTF8, "utf-8", false
	}
	sniffed, name, certain := charset.DetermineEncoding(d.Body, d.ContentType)
	if certain {
		return sniffed, name, false
	}
	// Templates keep an old ISO-8859-1 or ASCII around text that has since become UTF-8.
	if enc, name := d.declaredEncoding(); enc != nil && (name != "windows-1252" || !utf8.Valid(d.Body)) {
		return enc, name, false
	}
	// The library gives Nop for a start that is UTF-8, and not all ASCII.
	if sniffed == encoding.Nop || d.hasSyntax("xml") || utf8.Valid(d.Body) {
		return unicode.UTF8, "utf-8", false
	}
	return charmap.Windows1252, "windows-1252", true
}

// declaredEncoding returns the encoding that the document itself names, or nil.
func (d document) declaredEncoding() (encoding.Encoding, string) {
	if d.isHTML() {
		if enc, name := metaEncoding(d.Body); enc != nil {
			return enc, name
		}
	}
	match := xmlDeclaration.FindSubmatch(d.start())
	if match == nil || !d.isHTML() && !d.hasSyntax("xml") {
		return nil, ""
	}
	enc, name := charset.Lookup(string(match[1]))
	if strings.HasPrefix(name, "utf-16") { // It was just read as ASCII, so it is wrong.
		return nil, ""
	}
	return enc, name
}

// metaEncoding reads the meta tags of the whole head, as browsers do. The library stops after 1,024 bytes.
func metaEncoding(page []byte) (encoding.Encoding, string) {
	tokens := html.NewTokenizer(bytes.NewReader(page))
	for read := 0; tokens.Next() != html.ErrorToken; {
		tag := page[read : read+len(tokens.Raw())]
		read += len(tag)
		switch name, _ := tokens.TagName(); {
		case string(name) == "body" && read > prologue:
			return nil, ""
		case string(name) == "meta":
			// These two are what the library guesses where nothing is declared.
			if enc, name, _ := charset.DetermineEncoding(tag, ""); enc != encoding.Nop && enc != charmap.Windows1252 {
				return enc, name
			}
		}
	}
	return nil, ""
}
