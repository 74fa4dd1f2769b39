package auditlog

import (
	"sync"
	"sync/atomic"
)

const (
	batchEntries = 1024
	batchBytes   = 256 << 10
	batches      = 4
)

// batch is entries with the text that they point into.
type batch struct {
	entries [batchEntries]Entry
	n       int
	text    []byte
	readers atomic.Int32 // those that have not finished with it
}

// Share is like Entries, but each visitor sees every entry in a goroutine of its own, while
// later lines are read. Visitors must not change an entry. Entries may wait for more input.
// It returns how many damaged audit lines it skipped.
func (in Input) Share(visitors ...func(*Entry)) (damaged uint64, err error) {
	free := make(chan *batch, batches)
	for range batches {
		free <- new(batch)
	}
	var running sync.WaitGroup
	queues := make([]chan *batch, len(visitors))
	for i, visit := range visitors {
		queues[i] = make(chan *batch, batches)
		running.Go(func() {
			for b := range queues[i] {
				for j := range b.n {
					visit(&b.entries[j])
				}
				if b.readers.Add(-1) == 0 {
					b.n, b.text = 0, b.text[:0]
					free <- b
				}
			}
		})
	}
	send := func(b *batch) {
		b.readers.Store(int32(len(queues)))
		for _, queue := range queues {
			queue <- b
		}
	}

	lines := lineReader{in: in}
	b := <-free
	err = in.Objects(unjoined(func(prefix, object []byte, at Place) (audited bool, err error) {
		if b.n == batchEntries || len(b.text) > batchBytes {
			send(b)
			b = <-free
		}
		start := len(b.text)
		b.text = append(append(b.text, prefix...), object...)
		line := b.text[start:]
		audited, err = lines.read(line[:len(prefix)], line[len(prefix):], at, &b.entries[b.n])
		if audited {
			b.n++
		}
		return audited, err
	}))
	send(b)
	for _, queue := range queues {
		close(queue)
	}
	running.Wait()
	lines.warn()
	return lines.damaged, err
}
