package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/JohannesKaufmann/dom"
	"github.com/JohannesKaufmann/html-to-markdown/v2/converter"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/base"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/commonmark"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/strikethrough"
	"github.com/JohannesKaufmann/html-to-markdown/v2/plugin/table"
	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
	"golang.org/x/sync/semaphore"
)

// The converter cannot be cancelled, and a small page can cost it without bound: one
// table cell may span a million rows and columns. So each page is converted by a copy
// of this program, which can be ended and takes nothing with it.
const (
	converterEnv = "GUARDFETCH_CONVERTER"
	// convertTime and convertMemory suffice for an ordinary page of the default -max-bytes.
	convertTime   = 15 * time.Second
	convertMemory = 512 << 20
	convertAtOnce = 4
	maxMarkdown   = 64 << 20
)

var converters = semaphore.NewWeighted(convertAtOnce)

// markdown converts a page, whose links it makes absolute.
func markdown(ctx context.Context, text, pageURL string) (string, error) {
	if err := converters.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer converters.Release(1)
	self, _ := os.Executable() // If it is unknown, the command fails below.
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = []string{converterEnv + "=1"}
	cmd.Stdin = io.MultiReader(strings.NewReader(pageURL+"\n"), strings.NewReader(text))
	out, err := cmd.Output()
	if err != nil {
		return "", cmp.Or[error](ctx.Err(), failure("the HTML cannot be turned into Markdown; ask for it with raw"))
	}
	return string(out), nil
}

// runConverter is the main function of the copy. It reads the URL on one line, then the page.
func runConverter() error {
	go exitPastLimits()
	in := bufio.NewReader(os.Stdin)
	pageURL, err := in.ReadString('\n')
	if err != nil {
		return err
	}
	doc, err := html.Parse(in)
	if err != nil {
		return err
	}
	title := titleLine(doc) // before the converter takes the head away
	out, err := converter.NewConverter(converter.WithPlugins(
		base.NewBasePlugin(),
		commonmark.NewCommonmarkPlugin(),
		strikethrough.NewStrikethroughPlugin(),
		table.NewTablePlugin(
			table.WithCellPaddingBehavior(table.CellPaddingBehaviorMinimal),
			table.WithNewlineBehavior(table.NewlineBehaviorPreserve),
		),
	)).ConvertNode(doc, converter.WithDomain(baseURL(doc, strings.TrimSpace(pageURL))))
	if err != nil {
		return err
	}
	if len(out) > maxMarkdown {
		return errors.New("the Markdown is too long")
	}
	_, err = os.Stdout.WriteString(title + string(out))
	return err
}

func exitPastLimits() {
	debug.SetMemoryLimit(convertMemory * 3 / 4) // so that garbage is collected before it counts
	var memory runtime.MemStats
	for start := time.Now(); time.Since(start) < convertTime && memory.HeapAlloc < convertMemory; {
		time.Sleep(10 * time.Millisecond)
		runtime.ReadMemStats(&memory)
	}
	os.Exit(1)
}

func titleLine(doc *html.Node) string {
	tag := dom.FindFirstNode(doc, func(n *html.Node) bool { return n.DataAtom == atom.Title && n.Namespace == "" })
	if tag == nil {
		return ""
	}
	if words := strings.Fields(dom.CollectText(tag)); len(words) > 0 {
		return "Title: " + strings.Join(words, " ") + "\n\n"
	}
	return ""
}

// baseURL returns what the page's links are relative to.
func baseURL(doc *html.Node, pageURL string) string {
	page, err := url.Parse(pageURL)
	tag := dom.FindFirstNode(doc, func(n *html.Node) bool { return n.DataAtom == atom.Base })
	if err != nil || tag == nil {
		return pageURL
	}
	if u, err := page.Parse(dom.GetAttributeOr(tag, "href", "")); err == nil {
		return u.String()
	}
	return pageURL
}
