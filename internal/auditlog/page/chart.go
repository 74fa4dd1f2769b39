package page

import (
	"fmt"
	"time"

	"github.com/dnsguard/dnsguard/internal/auditlog/report"
)

const (
	// A strip is 100 units high, and a bar that stands for anything is at least minHeight.
	stripHeight = 100
	minHeight   = 3
	// minColumns keeps the bars of a short log from filling the page.
	minColumns = 24
	ticks      = 4
)

// chart is a timeline as two strips of bars. Each has its own scale, so that a few denials show beside a flood.
type chart struct {
	Columns int
	Period  string
	Strips  [2]strip
	Ticks   []string
}

type strip struct {
	Class, Title string
	Total, Peak  uint64
	Bars         []bar
}

type bar struct {
	X, Y, Height int
	Label        string
}

// newChart returns nil if there is nothing to draw.
func newChart(r *report.Report) *chart {
	t := r.Timeline
	if len(t.Periods) == 0 {
		return nil
	}
	c := &chart{Columns: max(minColumns, (len(t.Periods)+ticks-1)/ticks*ticks), Period: periodName(t.Length)}
	clock := func(column int) string {
		return r.Clock(time.Unix(t.Start.Unix()+int64(column)*int64(t.Length/time.Second), 0).UTC())
	}
	for i := range ticks {
		c.Ticks = append(c.Ticks, clock(i*c.Columns/ticks))
	}
	c.Strips[0] = newStrip("allowed", "Allowed", t, clock, func(p report.Period) uint64 { return p.Allowed })
	c.Strips[1] = newStrip("denied", "Denied", t, clock, func(p report.Period) uint64 { return p.Denied })
	return c
}

func newStrip(class, title string, t report.Timeline, clock func(int) string, count func(report.Period) uint64) strip {
	s := strip{Class: class, Title: title}
	for _, p := range t.Periods {
		s.Total += count(p)
		s.Peak = max(s.Peak, count(p))
	}
	for x, p := range t.Periods {
		if n := count(p); n > 0 {
			height := max(minHeight, int(stripHeight*float64(n)/float64(s.Peak)))
			s.Bars = append(s.Bars, bar{x, stripHeight - height, height, fmt.Sprintf("%s: %s %s", clock(x), number(n), class)})
		}
	}
	return s
}

func periodName(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d <= day:
		return fmt.Sprintf("%d h", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}
