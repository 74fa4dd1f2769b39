package main

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

const (
	xhtmlType = "application/xhtml+xml"
	// prologue is the part of a document in which it says what it is, as in the HTML Standard.
	prologue = 1024
	maxBOM   = 3
)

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
	// Only HTML has meta tags, so of other formats the library sees no more than a byte order mark.
	start := d.Body[:min(len(d.Body), maxBOM)]
	if d.isHTML() {
		start = d.start()
	}
	enc, name, certain := charset.DetermineEncoding(start, d.ContentType)
	if certain {
		return enc, name, false
	}
	if d.hasSyntax("xml") || d.isHTML() && name == "windows-1252" {
		if declared, name := charset.Lookup(xmlEncoding(d.start())); declared != nil {
			return declared, name, false
		}
	}
	if d.isHTML() && name != "windows-1252" && name != "utf-8" {
		return enc, name, false
	}
	// The library looks only at the start before it falls back on windows-1252.
	if name == "utf-8" || d.hasSyntax("xml") || utf8.Valid(d.Body) {
		return unicode.UTF8, "utf-8", false
	}
	return enc, name, true
}

// xmlEncoding returns the encoding in an XML declaration, unless that is UTF-8.
func xmlEncoding(start []byte) (label string) {
	decoder := xml.NewDecoder(bytes.NewReader(start))
	decoder.CharsetReader = func(declared string, input io.Reader) (io.Reader, error) {
		label = declared
		return input, nil
	}
	_, _ = decoder.RawToken() // Whatever else comes first, it declares nothing.
	return label
}
