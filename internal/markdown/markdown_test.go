package markdown_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/internal/markdown"
)

const pageURL = "https://a.example/dir/page?old=1"

func convert(tb interface{ Fatal(...any) }, source string) *markdown.Page {
	page, err := markdown.Convert(source, pageURL)
	if err != nil {
		tb.Fatal(err)
	}
	return page
}

func TestConvert(t *testing.T) {
	for _, row := range []struct{ name, html, want string }{
		{"blocks", "<h1>Hi</h1><script>x()</script><p>A\n b<br>c<br><br>d<hr><center>e</center><center>f", "# Hi\n\nA b\nc\n\nd\n\n* * *\n\ne\n\nf"},
		{"emphasis", "a<b> b <i>c</i> </b>d <s>e</s> <b><b>f</b></b><b></b> <q>g</q>", "a **b *c*** d ~~e~~ **f** “g”"},
		{"emphasis around blocks", "<b>a<div>b</div></b>", "**a**\n\n**b**"},
		{"exponents", "10<sup>2</sup> H<sub>2</sub>O <code>2<sup>8</sup></code>", "10<sup>2</sup> H<sub>2</sub>O `2<sup>8</sup>`"},
		{"lists", "<ol start=9><li>a<ul><li>b<li>c</ul><li value=20><p>d<p>e</ol>", "9. a\n   - b\n   - c\n\n20. d\n\n    e"},
		{"a reversed list", "<ol reversed><li>a<li>b</ol>", "2. a\n1. b"},
		{"a quotation", "<blockquote>a<p>b<pre>c\n d</pre></blockquote>e", "> a\n>\n> b\n>\n> ```\n> c\n>  d\n> ```\n\ne"},
		{"code", "<pre><code class=language-go>a\n\n\t``` *b*</code></pre>x<code> a`b </code>y", "````go\na\n\n\t``` *b*\n````\n\nx `` a`b `` y"},
		{"elements in code", "<pre><div>a</div><div>b</div><table><tr><td>1<td>2</table></pre><code>c<p>d</code>", "```\na\nb\n1 2\n```\n\n`c`\n\n`d`"},
		{"code that touches", "<code>\\x</code><code>ff</code> <code>1</code><code>2</code>", "`\\xff` `1` `2`"},
		{"text like markup", "<p># a_b _c* [d](e) &lt;f> 1&lt;2 C:\\dir a|b<p>1. x<p>-5", "\\# a_b \\_c\\* [d\\](e) \\<f> 1<2 C:\\dir a|b\n\n1\\. x\n\n-5"},

		{"links", `<a href="?p=x.git;a=commit">a</a> <a href="../b c#d">[b]</a> <a href="javascript:f()">c</a> <a href="/(">d</a>`,
			`[a](https://a.example/dir/page?p=x.git;a=commit) [\[b\]](https://a.example/b%20c#d) c [d](<https://a.example/(>)`},
		{"a base", `<base target=x><base href="/top/"><a href=b>a</a>`, "[a](https://a.example/top/b)"},
		{"a link around blocks", `<a href=/x><h2>a</h2><p>b</p></a>`, "## [a](https://a.example/x)\n\nb"},
		{"an icon", `<a href=/x aria-label=Home><i></i></a>`, "[Home](https://a.example/x)"},
		{"images", `a<img src=/i alt=b>c<img src="data:image/png;base64,AA" alt=d><img src=/i alt="">`, "a ![b](https://a.example/i) c d"},
		{"frames", `<iframe src=/x>no</iframe><iframe srcdoc="<p>a"></iframe>`, "[Embedded page](https://a.example/x)\n\na"},
		{"a frameset", `<frameset><frame src=/x><noframes><p>a</noframes></frameset>`, "[Embedded page](https://a.example/x)\n\na"},

		{"controls", "<select><option>a<option>b</select><button>c</button><button>d</button><input value=e><input type=hidden value=no><input type=checkbox checked><textarea>f</textarea>",
			"a\nb\nc d e [x]\n\n```\nf\n```"},
		{"without scripts", "<noscript><p>a</p></noscript><template>no</template><template shadowrootmode=open>b</template>", "a\n\nb"},
		{"elements that touch", "<span>10</span><span>20</span> <span>Price</span><span>Now</span> <span>H</span>ello", "10 20 Price Now Hello"},
		{"prices that touch", "<span>$10</span><span>$20</span> <span>5%</span><span>9%</span> $19<small>99</small> 1<i class=dot></i>2 <span>$</span><span>3.</span><span>50</span> 4<wbr>5",
			"$10 $20 5% 9% $19 99 1 2 $3.50 45"},
		{"tags that touch", "<span>go</span><span>rust</span> <i>x</i><i>y</i> <span>os.</span><span>path</span> <b>-o</b><i>file</i>", "go rust *x* *y* os.path **-o***file*"},
		{"highlighted lines", "<pre><span class=line><span class=ln>1</span>10 PRINT</span><span class=line><span>3</span><span>dc7</span></span></pre>", "```\n1 10 PRINT\n3dc7\n```"},
		{"changed code", "<pre><del>a</del><ins>b</ins></pre>", "```\n<del>a</del>b\n```"},
		{"a link after a mark", "Go!<a href=/x>a</a>", "Go! [a](https://a.example/x)"},
		{"styled apart", `10<span hidden>5</span>0<span style="display: block">1</span>`, "10 5 0 1"},
		{"formulas and drawings", "<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math><svg><style>no</style><symbol><title>no</title></symbol><text>a</text><text>b</text></svg>", "mfrac( 1, 2 ) a b"},
		{"a formula for MathJax", `So <script type="math/tex">x^2</script> holds`, "So `x^2` holds"},

		{"a table", "<table><caption>c</caption><tr><th>a<th>b<tr><td>1|<td><code>2|</code></table>", "c\n\n| a | b |\n|---|---|\n| 1\\| | `2\\|` |"},
		{"a list in a cell", "<table><tr><td><ul><li>a<li>b</ul><td>10<td>20</table>", "| | | |\n|---|---|---|\n| - a<br>- b | 10 | 20 |"},
		{"blocks in cells", "<table><tr><th><h2>a</h2>b<th><pre>c\nd</pre><tr><td><table><tr><td>1<td>2<tr><td>3<td>4</table><td></table>",
			"| **a**<br>b | `c`<br>`d` |\n|---|---|\n| 1 \\| 2<br>3 \\| 4 |  |"},
		{"merged cells", "<table><tr><th colspan=2>a<th>b<tr><td rowspan=2>c<td>1<td rowspan=0>2<tr><td>3</table>",
			"| a | ← | b |\n|---|---|---|\n| c | 1 | 2 |\n| ↑ | 3 | ↑ |"},
		{"icons in cells", `<table><tr><th><svg aria-label=No></svg><th><i title=Yes></i><th><i class=tick></i><th></table>`, "| No | Yes | (icon) |  |\n|---|---|---|---|"},
		{"a vast cell", "<table><tr><td colspan=999999 rowspan=999999>a<tr></table>", "a"},
		{"a table for layout", "<table role=presentation><tr><td><h1>a</h1><td>10<td>20</table>", "# a\n\n10\n\n20"},
	} {
		if got := convert(t, row.html).Text; got != row.want {
			t.Errorf("%s:\n got %q\nwant %q", row.name, got, row.want)
		}
	}
}

func TestFromXHTML(t *testing.T) {
	source := `<?xml version="1.0"?><html><head><title/><script src="a.js"/><script>if (a<b) {}</script></head>` +
		`<body><p><a id="x"/>a<br/>b <![CDATA[1 < 2 &amp;]]></p><textarea/><b/><p>c</p></body></html>`
	if got, want := convert(t, markdown.FromXHTML(source)).Text, "a\nb 1 < 2 \\&amp;\n\nc"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheMarkdownHasALimit(t *testing.T) {
	source := strings.Repeat("<blockquote>", 400) + strings.Repeat("a<br>", 100_000)
	if _, err := markdown.Convert(source, pageURL); !errors.Is(err, markdown.ErrTooLong) {
		t.Errorf("got %v", err)
	}
}

func TestArticle(t *testing.T) {
	prose := "<p>" + strings.Repeat("The guard reads a page, and says what it found. ", 12) + "</p>"
	// Readability itself would drop the comment and the table of links.
	content := `<h1>The price of things</h1><p class=byline>By the shop</p>` + prose +
		`<pre>x <span class=comment>// why</span></pre><table><tr><td><a href=/a>10</a><td><a href=/b>20</a></table>` + prose
	const head = `<title>The price of things</title><header><h1>Shop</h1><nav><a href=/>Home</a></nav></header>`
	page := convert(t, head+"<article>"+content+"</article><aside class=sidebar>Offers</aside><footer>Terms</footer>")
	span := page.Article()
	if got, want := page.Text[span.Start:span.End], convert(t, content).Text; got != want {
		t.Errorf(" got %q\nwant %q", got, want)
	}

	page = convert(t, head+"<p>Too short for an article.<footer>Terms</footer>")
	if span := page.Article(); span != (markdown.Span{End: len(page.Text)}) {
		t.Errorf("got %q", page.Text[span.Start:span.End])
	}
}

// Of a manual, readability takes the longest section, and of a page of links the small print.
func TestArticleKeepsEverySection(t *testing.T) {
	section := func(name string, paragraphs int) string {
		prose := "<p>" + strings.Repeat("It reads a page, and says what it found. ", 5)
		return "<div><h2>" + name + "</h2><div>" + strings.Repeat("<div>"+prose+"</div>", paragraphs) + "</div></div>"
	}
	const menu = `<div><a href=/>Home</a> <a href=/all>All the other manuals</a></div>`
	contents := "<ul>" + strings.Repeat(`<li><a href="page#options">The options and their values</a>`, 20) + "</ul>"
	smallPrint := "<div><p>" + strings.Repeat("All rights are reserved, here and there. ", 20) + "</div>"
	links := "<main><h1>Manuals</h1><ul><li><a href=/a>One</a><li><a href=/b>Two</a></ul></main>"
	for _, content := range []string{
		section("Synopsis", 1) + contents + section("Options", 30) + section("Notes", 1),
		links + smallPrint,
	} {
		page := convert(t, menu+content+menu+"<footer>Terms</footer>")
		span := page.Article()
		if got, want := page.Text[span.Start:span.End], convert(t, content).Text; got != want {
			t.Errorf(" got %q\nwant %q", got, want)
		}
	}
}

func FuzzConvert(f *testing.F) {
	f.Add("<table><tr><td rowspan=2><ul><li><h1>a<td><pre>b</table><a href=x><b>c<p>d")
	f.Add("<svg><a><title/><tr><td>a</svg><ol reversed><li><![CDATA[x]]><iframe srcdoc='<p>a'>")
	f.Fuzz(func(t *testing.T, source string) {
		page, err := markdown.Convert(markdown.FromXHTML(source), pageURL)
		if err != nil {
			return
		}
		if span := page.Article(); span.Start < 0 || span.Start > span.End || span.End > len(page.Text) {
			t.Errorf("the article is %+v of %d bytes", span, len(page.Text))
		}
	})
}
