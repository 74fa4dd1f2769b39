package main

import (
	"cmp"
	"context"
	"encoding/gob"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/dnsguard/dnsguard/internal/markdown"
)

const (
	smallWorkers = 3
	// largeWorkers is one, because a page of 10 MB can take hundreds of MB to convert.
	largeWorkers = 1
)

const (
	articleNote  = "This is the page's main content. For the whole page, call again with full set to true."
	errNoConvert = failure("the HTML cannot be turned into Markdown; ask for it with raw")
)

// A converter hands pages to worker processes. Neither the HTML parser nor readability can be cancelled,
// and a small page can cost them gigabytes. A process can be ended, and takes no other call with it.
type converter struct {
	small, large *semaphore.Weighted
	idle         chan *worker // Starting one takes longer than converting most pages.
}

func newConverter() *converter {
	return &converter{semaphore.NewWeighted(smallWorkers), semaphore.NewWeighted(largeWorkers), make(chan *worker, smallWorkers+largeWorkers)}
}

func (c *converter) convert(ctx context.Context, doc document, form form) (content, error) {
	isLarge := len(doc.Body) > largePage
	turns := c.small
	if isLarge {
		turns = c.large
	}
	if err := turns.Acquire(ctx, 1); err != nil {
		return content{}, err
	}
	defer turns.Release(1)
	w, err := c.take()
	if err != nil {
		return content{}, errNoConvert
	}
	stopKill := context.AfterFunc(ctx, w.kill)
	result, healthy, err := w.convert(job{doc, form == formArticle})
	if stopKill() && healthy && !isLarge {
		c.idle <- w
	} else { // This also gives back the memory that a large page took.
		w.kill()
		_ = w.process.Wait()
	}
	return result, cmp.Or(ctx.Err(), err)
}

func (c *converter) take() (*worker, error) {
	select {
	case w := <-c.idle:
		return w, nil
	default:
		return startWorker()
	}
}

// worker is a copy of this program that runs runWorker.
type worker struct {
	process *exec.Cmd
	jobs    *gob.Encoder
	results *gob.Decoder
}

func startWorker() (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	process := exec.Command(self)
	process.Env = []string{workerEnv + "=1"}
	in, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, err
	}
	return &worker{process, gob.NewEncoder(in), gob.NewDecoder(out)}, nil
}

func (w *worker) kill() { _ = w.process.Process.Kill() }

// convert also reports whether the worker can take another job.
func (w *worker) convert(j job) (c content, healthy bool, err error) {
	var whole converted
	if w.jobs.Encode(j) != nil || w.results.Decode(&whole) != nil {
		return content{}, false, errNoConvert
	}
	c = whole.Content
	var article markdown.Span
	// If the search for the article passes a limit, the whole page serves.
	healthy = !j.FindArticle || w.results.Decode(&article) == nil
	if length := article.End - article.Start; length > 0 && length < len(c.Text) {
		c.Text = strings.Clone(c.Text[article.Start:article.End]) // The cache counts only this part.
		c.Notes = append(c.Notes, articleNote)
	}
	c.Text = whole.TitleLine + c.Text
	return c, healthy, nil
}
