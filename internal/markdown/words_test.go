package markdown_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	goldmarkhtml "github.com/yuin/goldmark/renderer/html"
	"golang.org/x/net/html"
	"pgregory.net/rapid"

	"github.com/dnsguard/dnsguard/internal/markdown"
)

// Each shape sets what stands for %s apart from all else, in any browser.
var (
	blockShapes = []string{
		"<div>%s</div>", "<blockquote>%s</blockquote>", "<h2>%s</h2>", "<pre>%s</pre>", "<center>%s</center>",
		"<ul><li>%s</li><li>%s</li></ul>", "<ol><li>%s</li><li>%s</li></ol>", "<dl><dt>%s</dt><dd>%s</dd></dl>",
		"<details open><summary>%s</summary>%s</details>", "<figure>%s<figcaption>%s</figcaption></figure>", "<br>%s<br>", "<hr>%s<hr>",
		"<table><tr><td>%s</td></tr></table>",
		"<table><tr><td>%s</td><td>%s</td><td>%s</td></tr></table>",
		"<table><caption>%s</caption><thead><tr><th>%s</th></tr></thead><tr><td>%s</td><td>%s</td></tr></table>",
		"<table><tr><th colspan=3>%s</th></tr><tr><td rowspan=2>%s</td><td>%s</td></tr><tr><td>%s</td></tr></table>",
		"<table role=presentation><tr><td>%s</td><td>%s</td></tr></table>",
	}
	inlineShapes = []string{"<b>%s</b>", "<em>%s</em>", "<code>%s</code>", "<span>%s</span>", "<del>%s</del>", `<a href="/-|">%s</a>`}
	leafShapes   = []string{
		"<p>%s</p>", "<p>%s %s</p>", " %s ", "<button>%s</button>", "<select><option>%s<option>%s</select>", "<textarea>%s\n%s</textarea>",
		" %s<sup>%s</sup> ", "<p>[%s]: %s</p>", "<p># %s | *%s* `</p>", "<p>&lt;%s %s> &lt;!-- \\</p>", "<p>[%s](%s) &amp;%s;</p>", "<p>```%s</p>",
	}
)

// pageMaker writes a page of words that are all different.
type pageMaker struct {
	t     *rapid.T
	words []string
}

func (m *pageMaker) fill(shapes []string, content func() string) string {
	parts := strings.Split(rapid.SampledFrom(shapes).Draw(m.t, "shape"), "%s")
	text := parts[0]
	for _, part := range parts[1:] {
		text += content() + part
	}
	return text
}

func (m *pageMaker) word() string {
	m.words = append(m.words, fmt.Sprintf("w%d", len(m.words)))
	return m.words[len(m.words)-1]
}

func (m *pageMaker) content(depth int) (text string) {
	inner := func() string { return m.content(depth - 1) }
	for range rapid.IntRange(1, 2).Draw(m.t, "parts") {
		switch kind := rapid.IntRange(0, 3).Draw(m.t, "kind"); {
		case depth == 0 || kind == 0:
			text += m.fill(leafShapes, m.word)
		case kind == 1:
			text += m.fill(inlineShapes, inner)
		default:
			text += m.fill(blockShapes, inner)
		}
	}
	return text
}

// The words must be right both in the text that a model reads and in what a Markdown parser makes of it.
func TestEveryWordIsKeptInOrderAndApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		maker := pageMaker{t: t}
		source := maker.content(4)
		text := convert(t, source).Text
		for _, got := range [][]string{words(text), shownWords(t, render(t, text))} {
			got = slices.DeleteFunc(got, func(word string) bool { return word[0] != 'w' })
			if !slices.Equal(got, maker.words) {
				t.Fatalf("%s\nbecame\n%s\nwith the words %v", source, text, got)
			}
		}
	})
}

// DNSGUARD_TEST_HTML names a folder of real pages, such as /usr/share/doc.
func TestRealPages(t *testing.T) {
	root := os.Getenv("DNSGUARD_TEST_HTML")
	if root == "" {
		root = "testdata"
	}
	var pages, total int
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || filepath.Ext(path) != ".html" {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil || !utf8.Valid(data) {
			return err
		}
		source := markdown.FromXHTML(string(data))
		want, got := shownWords(t, source), shownWords(t, render(t, convert(t, source).Text))
		pages++
		total += len(want)
		if i := firstMissing(want, got); i >= 0 {
			t.Errorf("%s: %q is lost or joined in %q", path, want[i], want[max(0, i-5):min(i+5, len(want))])
		}
		return nil
	})
	if err != nil || pages == 0 {
		t.Fatalf("%d pages: %v", pages, err)
	}
	t.Logf("%d pages, %d words", pages, total)
}

// firstMissing returns the index of the first word of want that got lacks, or -1. Got may add words, as lists
// do numbers, and may cut a word in two where the page changes elements within it.
func firstMissing(want, got []string) int {
	for i, word := range want {
		for {
			if len(got) == 0 {
				return i
			}
			rest, used := word, 0
			for used < len(got) && rest != "" && strings.HasPrefix(rest, got[used]) {
				rest = rest[len(got[used]):]
				used++
			}
			if rest == "" {
				got = got[used:]
				break
			}
			got = got[1:]
		}
	}
	return -1
}

func words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

func render(tb interface{ Fatal(...any) }, text string) string {
	var out bytes.Buffer
	parser := goldmark.New(goldmark.WithExtensions(extension.Table, extension.Strikethrough), goldmark.WithRendererOptions(goldmarkhtml.WithUnsafe()))
	if err := parser.Convert([]byte(text), &out); err != nil {
		tb.Fatal(err)
	}
	return out.String()
}

var (
	unseen = strings.Fields("head title script noembed style template iframe noframes")
	inline = strings.Fields("a abbr acronym b big cite code dfn em font i ins kbd label mark nobr samp small span strong time tt u var wbr")
)

// shownWords is the simple model of a browser: all but the inline elements separate words.
func shownWords(tb interface{ Fatal(...any) }, source string) []string {
	doc, err := html.ParseWithOptions(strings.NewReader(source), html.ParseOptionEnableScripting(false))
	if err != nil {
		tb.Fatal(err)
	}
	var text strings.Builder
	var walk func(*html.Node)
	walk = func(n *html.Node) {
		isElement := n.Type == html.ElementNode
		if isElement && slices.Contains(unseen, n.Data) {
			return
		}
		if n.Type == html.TextNode {
			text.WriteString(n.Data)
		}
		if isElement && !slices.Contains(inline, n.Data) {
			text.WriteByte(' ')
			defer text.WriteByte(' ')
		}
		for child := range n.ChildNodes() {
			walk(child)
		}
	}
	walk(doc)
	return words(text.String())
}
