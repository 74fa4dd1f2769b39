package audit

import (
	"bytes"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
)

const (
	// linger follows each write, so that a flood is written in few system calls
	// while a lone line waits for nothing.
	linger = 4 * time.Millisecond
	// maxWrite is large because, on one busy processor, a goroutine may
	// wait 10 ms or more to run again after a system call.
	maxWrite = 1 << 20
	// keptBuffer is the most that a writer with little to do holds on to.
	keptBuffer = 64 << 10
	// retryWait follows a failed write. The lines are kept for the next try.
	retryWait = 250 * time.Millisecond
)

var versionField = fmt.Sprintf(`,"version":%d`, chain.Version)

// writer is the goroutine that formats, seals and writes a sink's records.
type writer struct {
	*sink
	millis int64
	stamp  []byte // how a line of that millisecond starts
	buf    []byte // whole lines
	counts uint64 // the decisions in buf
	gaveUp bool

	chainKey []byte
	chain    *chain.Sealer // nil if chainKey is
	unsealed bool          // the destination ends in lines that were written with no key
}

func (w *writer) run() {
	defer close(w.written)
	defer w.out.close()
	w.takeOver()
	var chunks []*chunk
	for last := false; !last && !w.gaveUp; {
		var idle <-chan time.Time
		if cap(w.buf) > keptBuffer {
			idle = time.After(time.Second)
		}
		select {
		case <-w.queue.wake:
		case <-w.flushed:
			last = true
		case <-idle:
			w.buf = nil
		}
		w.useKey(*w.key.Load())
		chunks = w.queue.takeReady(chunks)
		for _, c := range chunks {
			w.addChunk(c)
		}
		if lost := w.queue.takeLoss(); lost.count > 0 {
			w.addEvent(chain.Gap, fmt.Sprintf(`,"since":%q,"count":%d`, lost.since.UTC().Format(TimeLayout), lost.count))
		}
		if last {
			w.useKey(nil)
		}
		w.flush()
		if !last {
			time.Sleep(linger)
		}
	}
}

// takeOver goes on with the chain that the file ends in, if it may.
func (w *writer) takeOver() {
	key := *w.key.Load()
	last := chain.LastLine(w.out.tail)
	_, sealed := chain.Parse(last)
	w.out.tail, w.unsealed = nil, last != nil && !sealed
	if key == nil || !w.out.alone {
		return
	}
	if sealer, ok := chain.Resume(key, last); ok {
		w.chainKey, w.chain = key, sealer
		w.addEvent(chain.Resumed, versionField)
	}
}

// useKey closes the chain and starts another if the key has changed.
func (w *writer) useKey(key []byte) {
	if bytes.Equal(key, w.chainKey) {
		return
	}
	if w.chain != nil {
		w.addEvent(chain.Closed, "")
	}
	w.chainKey, w.chain = key, nil
	if key == nil {
		return
	}
	w.chain = chain.New(key)
	fields := versionField
	if w.unsealed {
		fields += chain.AfterUnsealed
	}
	w.addEvent(chain.Started, fields)
	w.unsealed = false
}

func (w *writer) addChunk(c *chunk) {
	for r := record(c.records); len(r) > 0; r = r.next() {
		start := len(w.buf)
		w.buf = r.fields().spell(w.begin(r.millis()))
		if r.count() > 0 {
			w.buf = strconv.AppendUint(append(w.buf, `,"count":`...), r.count(), 10)
		}
		w.endLine(start)
		w.counts += r.count()
	}
	w.queue.release(c)
	if len(w.buf) >= maxWrite {
		w.flush()
	}
}

func (w *writer) addEvent(event chain.Event, fields string) {
	start := len(w.buf)
	w.buf = fmt.Appendf(w.begin(time.Now().UnixMilli()), `,"event":%q%s`, event, fields)
	w.endLine(start)
}

// begin returns the buffer with the opening brace and the time of a new line.
func (w *writer) begin(millis int64) []byte {
	if millis != w.millis || w.stamp == nil {
		w.millis, w.stamp = millis, append(w.stamp[:0], `{"time":"`...)
		w.stamp = append(time.UnixMilli(millis).UTC().AppendFormat(w.stamp, TimeLayout), '"')
	}
	return append(w.buf, w.stamp...)
}

func (w *writer) endLine(start int) {
	if w.chain != nil {
		w.buf = w.chain.Seal(w.buf, start)
	} else {
		w.buf, w.unsealed = append(w.buf, '}'), true
	}
	w.buf = append(w.buf, '\n')
}

// flush writes the buffer. It treats a failing destination like a stalled one:
// it keeps trying, while the queue fills and then counts what it has to drop.
func (w *writer) flush() {
	for lines, failed := w.buf, false; len(lines) > 0 && !w.gaveUp; failed = true {
		n, err := w.out.write(lines)
		if err == nil {
			w.queue.wrote(w.counts)
			break
		}
		lines = lines[n:]
		if !failed {
			log.Printf("[ERROR] Audit lines are held back until they can be written: %v", err)
		}
		select {
		case <-time.After(retryWait):
		case <-w.abandoned:
			w.gaveUp = true
		}
	}
	select {
	case <-w.abandoned:
		w.gaveUp = true
	default:
	}
	w.buf, w.counts = w.buf[:0], 0
}
