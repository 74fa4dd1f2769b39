//go:build linux

package main

import (
	"encoding/binary"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A tally counts queries by how they ended.
type tally struct{ sent, right, wrong, lost int }

func (t tally) open() int { return t.sent - t.right - t.wrong - t.lost }

// pace says how fast a stream sends.
type pace struct {
	window  int           // the most queries that are open at once
	rate    int           // queries a second; 0 is as fast as replies come
	limit   int           // queries in all; 0 is no limit
	timeout time.Duration // after this a query is lost
	timed   bool          // keep the latency of each right reply
}

// flatOut keeps a server busy, within what a socket buffer of the default size takes.
var flatOut = pace{window: 128, timeout: time.Second}

// A transport carries a stream's queries. Neither call waits.
type transport interface {
	send(s *stream, most int)
	receive(s *stream)
	close()
}

// A stream is one kind of traffic on its way to the server.
type stream struct {
	template
	pace
	tally
	latencies []time.Duration

	transport transport
	began     time.Time // when the pace was set
	base      int       // what had been sent by then
	now       time.Duration
	oldest    int // no earlier query is open
	slots     [math.MaxUint16 + 1]slot
}

// A slot remembers the query that has its index for an ID.
type slot struct {
	question
	upper  uint64
	sentAt time.Duration
	open   bool
}

func newStream(t traffic, p pace) (s *stream, err error) {
	s = new(stream)
	if s.template, err = newTemplate(t); err != nil {
		return nil, err
	}
	s.setPace(p)
	if t.tcp {
		s.transport = &tcpTransport{overTLS: t.tls}
	} else {
		s.transport, err = newUDPTransport(len(s.packed))
	}
	return s, err
}

// setPace may be called while no query is open.
func (s *stream) setPace(p pace) { s.pace, s.began, s.base = p, time.Now(), s.sent }

func (s *stream) finished() bool { return s.limit > 0 && s.sent-s.base >= s.limit && s.open() == 0 }

// appendNext opens the next query.
func (s *stream) appendNext(b []byte) ([]byte, question) {
	id := uint16(s.sent)
	next := slot{s.pick(s.sent), s.randomCase(), s.now, true}
	s.giveUp(id)
	s.slots[id] = next
	s.sent++
	return s.appendQuery(b, id, next.question, next.upper), next.question
}

func (s *stream) giveUp(id uint16) {
	if s.slots[id].open {
		s.slots[id].open = false
		s.lost++
	}
}

// settle closes the query that reply belongs to.
func (s *stream) settle(reply []byte) {
	if len(reply) < headerSize {
		return
	}
	asked := &s.slots[binary.BigEndian.Uint16(reply)]
	switch {
	case !asked.open:
	case s.isRight(reply, asked.question, asked.upper):
		s.right++
		if s.timed {
			s.latencies = append(s.latencies, time.Since(s.began)-asked.sentAt)
		}
	default:
		s.wrong++
	}
	asked.open = false
}

// step reads what has come, sends what is due unless the stream is draining, and returns how many replies it read.
func (s *stream) step(draining bool) int {
	before := s.right + s.wrong
	s.transport.receive(s)
	s.now = time.Since(s.began)
	for s.oldest = max(s.oldest, s.sent-len(s.slots)); s.oldest < s.sent; s.oldest++ {
		if asked := &s.slots[uint16(s.oldest)]; asked.open && s.now-asked.sentAt < s.timeout {
			break
		}
		s.giveUp(uint16(s.oldest))
	}
	due := s.window - s.open()
	if s.rate > 0 {
		due = min(due, 1+int(s.now.Seconds()*float64(s.rate))-(s.sent-s.base))
	} else if due < s.window/4 {
		due = 0 // A fuller batch is cheaper.
	}
	if s.limit > 0 {
		due = min(due, s.limit-(s.sent-s.base))
	}
	if due > 0 && !draining {
		s.transport.send(s, min(due, batchSize))
	}
	return s.right + s.wrong - before
}

// How long the load rests when little has come. It polls and never waits on a
// socket, since waking it would be charged to the server.
const (
	noNap    = 0
	shortNap = 20 * time.Microsecond
	longNap  = 2 * time.Millisecond
)

// drive runs the streams and the upstream for length, or until the first stream has finished.
func (l *lab) drive(length, nap time.Duration, streams ...*stream) {
	for start := time.Now(); time.Since(start) < length && !streams[0].finished(); {
		l.step(nap, false, streams)
	}
}

// drain waits until no query is open.
func (l *lab) drain(streams ...*stream) {
	for _, s := range streams {
		for s.open() > 0 {
			l.step(shortNap, true, streams)
		}
	}
}

func (l *lab) step(nap time.Duration, draining bool, streams []*stream) {
	packets := l.upstream.step(unix.MSG_DONTWAIT)
	for _, s := range streams {
		packets += s.step(draining)
	}
	if nap > 0 && packets < batchSize/4 {
		// A raw call keeps Go's scheduler from waking other threads on this core.
		rest := unix.NsecToTimespec(int64(nap))
		_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&rest)), 0, 0)
	}
}

// answersRight asks for one host, and reports whether the reply was right.
func (l *lab) answersRight(z zone, host int) (bool, error) {
	s, err := newStream(traffic{zone: z, pick: only(host)}, pace{window: 1, limit: 1, timeout: 5 * time.Second})
	if err != nil {
		return false, err
	}
	defer s.transport.close()
	l.drive(time.Minute, shortNap, s)
	return s.right == 1, nil
}
