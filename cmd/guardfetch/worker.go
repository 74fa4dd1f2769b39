package main

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/dnsguard/dnsguard/internal/markdown"
)

const workerEnv = "GUARDFETCH_CONVERTER"

const (
	// convertTime and convertMemory suffice for an ordinary page of the default -max-bytes.
	convertTime   = 15 * time.Second
	convertMemory = 512 << 20
	// workerSoftLimit has garbage collected before it counts against convertMemory.
	workerSoftLimit = 256 << 20
	// workerGCPercent trades memory for time, since nearly all that a conversion allocates lives to its end.
	workerGCPercent = 400
	watchEvery      = 10 * time.Millisecond
)

const emptyNote = "The page shows no text. It may need scripts, which are not run; call again with raw set to true for its HTML."

// A job is answered with a converted, and then with a markdown.Span if FindArticle is set.
type job struct {
	Document    document
	FindArticle bool
}

type converted struct {
	TitleLine string
	Content   content
}

// runWorker is the main function of a worker. It ends with its input, and so with its parent.
func runWorker() error {
	debug.SetGCPercent(workerGCPercent)
	debug.SetMemoryLimit(workerSoftLimit)
	jobs, results := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var j job
		err := jobs.Decode(&j)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := j.run(results); err != nil {
			return err
		}
	}
}

func (j job) run(results *gob.Encoder) error {
	done := make(chan struct{})
	defer close(done)
	go exitPastLimits(done)

	c, err := j.Document.decode()
	if err != nil {
		return err
	}
	if j.Document.isXHTML() {
		c.Text = markdown.FromXHTML(c.Text)
	}
	page, err := markdown.Convert(c.Text, j.Document.URL)
	if err != nil {
		return err
	}
	if page.Text == "" && c.Text != "" {
		c.Notes = append(c.Notes, emptyNote)
	}
	c.Text = page.Text
	whole := converted{Content: c}
	if page.Title != "" {
		whole.TitleLine = "Title: " + page.Title + "\n\n"
	}
	if err := results.Encode(whole); err != nil || !j.FindArticle {
		return err
	}
	return results.Encode(page.Article())
}

func exitPastLimits(done <-chan struct{}) {
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	for start := time.Now(); time.Since(start) < convertTime; {
		select {
		case <-done:
			return
		case <-time.After(watchEvery):
		}
		metrics.Read(heap)
		if heap[0].Value.Uint64() > convertMemory {
			break
		}
	}
	os.Exit(1)
}
