package report

import (
	"math"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog"
)

const maxPeriods = 120

// periodSeconds are round lengths, each a multiple of the one before. Past the last they double.
var periodSeconds = []int64{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

// Timeline is the decisions in periods of one length, with no period left out.
type Timeline struct {
	Start   time.Time
	Length  time.Duration
	Periods []Period
}

// Period counts decisions. One that failed for want of an answer is in neither count.
type Period struct{ Allowed, Denied uint64 }

// timeline builds a Timeline from lines in any order. Its periods grow as the lines span more time.
type timeline struct {
	step        int   // counts the times that the periods grew
	first, last int64 // in seconds since epoch
	periods     map[int64]*Period
}

// epoch makes every second that a line can state positive, and starts a day.
var epoch = time.Date(-1, 1, 1, 0, 0, 0, 0, time.UTC).Unix()

func (t *timeline) seconds() int64 {
	i := min(t.step, len(periodSeconds)-1)
	return periodSeconds[i] << (t.step - i)
}

func (t *timeline) see(e *auditlog.Entry) {
	if e.Failed() {
		return
	}
	if t.periods == nil {
		t.periods, t.first = map[int64]*Period{}, math.MaxInt64
	}
	second := e.Time.Unix() - epoch
	t.first, t.last = min(t.first, second), max(t.last, second)
	for t.last/t.seconds()-t.first/t.seconds() >= maxPeriods {
		old, oldSeconds := t.periods, t.seconds()
		t.step++
		t.periods = map[int64]*Period{}
		for i, p := range old {
			t.add(i*oldSeconds, *p)
		}
	}
	if e.ByPolicy() {
		t.add(second, Period{Denied: e.Count})
	} else {
		t.add(second, Period{Allowed: e.Count})
	}
}

func (t *timeline) add(second int64, more Period) {
	i := second / t.seconds()
	p := t.periods[i]
	if p == nil {
		p = new(Period)
		t.periods[i] = p
	}
	p.Allowed += more.Allowed
	p.Denied += more.Denied
}

func (t *timeline) finish() Timeline {
	if t.periods == nil {
		return Timeline{}
	}
	seconds := t.seconds()
	first := t.first / seconds
	periods := make([]Period, t.last/seconds-first+1)
	for i, p := range t.periods {
		periods[i-first] = *p
	}
	return Timeline{time.Unix(epoch+first*seconds, 0).UTC(), time.Duration(seconds) * time.Second, periods}
}
