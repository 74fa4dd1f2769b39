package main

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
	"golang.org/x/text/encoding/unicode"
)

// readable turns a body into text for a model: UTF-8, and Markdown for HTML unless raw is set.
func readable(ctx context.Context, body []byte, contentType, pageURL string, raw bool) (string, error) {
	sniffed := http.DetectContentType(body)
	mediaType, _, _ := mime.ParseMediaType(cmp.Or(contentType, sniffed))
	if !strings.HasPrefix(mediaType, "text/") && !strings.HasPrefix(sniffed, "text/") {
		return "", failure(fmt.Sprintf("the content is not text but %.100s", cmp.Or(mediaType, sniffed)))
	}
	text, err := decode(body, contentType)
	if err != nil || raw || mediaType != "text/html" && mediaType != "application/xhtml+xml" {
		return text, err
	}
	return markdown(ctx, text, pageURL)
}

func decode(body []byte, contentType string) (string, error) {
	encoding, name, certain := charset.DetermineEncoding(body, contentType)
	// The library falls back on windows-1252 after only 1024 bytes, which would garble most JSON.
	if !certain && name == "windows-1252" && utf8.Valid(body) {
		encoding = unicode.UTF8
	}
	text, err := encoding.NewDecoder().Bytes(body)
	return strings.TrimPrefix(string(text), "\ufeff"), err
}
