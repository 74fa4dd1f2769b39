package verify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"
)

// hole is sequence numbers that no good line has.
type hole struct{ before, after end }

// judge turns runs and suspects into findings.
func (r *reader) judge() {
	var holes []hole
	openEnds := map[int]int{} // by file, the first line at which a chain stops unclosed
	for _, c := range r.Chains {
		holes = append(holes, r.layOut(c)...)
		first, last := c.runs[0].first, c.runs[len(c.runs)-1].last
		c.First, c.From = first.Seq, string(first.time[:])
		c.Last, c.To, c.Closed = last.Seq, string(last.time[:]), last.event == chain.Closed
		if !c.Closed {
			openEnds[last.at.File] = min(last.at.Line, cmp.Or(openEnds[last.at.File], last.at.Line))
		}
		r.checkOrder(c)
	}
	filled := r.fillHoles(holes)
	for i, s := range r.suspects {
		openEnd, hasOpenEnd := openEnds[s.at.File]
		switch {
		case filled[i]:
		case s.flaw == cutShort && (s.excused || hasOpenEnd && openEnd <= s.at.Line):
			r.note(s.at, Torn, "cut short where a crash or a full disk ended a write; no sealed line is missing")
		case s.flaw == cutShort:
			r.fault(s.at, Inserted, "part of a line, where no write was interrupted")
		case s.flaw == noSeal:
			r.fault(s.at, Inserted, "it has no seal, so no guard with an audit_key wrote it as it stands")
		default:
			r.fault(s.at, Edited, "its seal does not match; if the key was ever changed, give a -key for each")
		}
	}
	for _, findings := range [][]Finding{r.Faults, r.Notes} {
		slices.SortStableFunc(findings, func(a, b Finding) int { return a.At.Compare(b.At) })
	}
}

func (r *reader) fault(at auditlog.Place, kind Kind, format string, args ...any) {
	r.Faults = append(r.Faults, Finding{at, kind, fmt.Sprintf(format, args...)})
}

// layOut puts a chain's runs in the order of their numbers, without copies, and returns the holes between them.
func (r *reader) layOut(c *Chain) (holes []hole) {
	slices.SortStableFunc(c.runs, func(a, b run) int {
		return cmp.Or(cmp.Compare(a.first.Seq, b.first.Seq), cmp.Compare(b.len(), a.len()))
	})
	laid := c.runs[:1]
	for _, next := range c.runs[1:] {
		before, after := laid[len(laid)-1].last, next.first
		switch {
		case after.Seq <= before.Seq:
			r.fault(after.at, Inserted, "line %d of chain %s is in the input twice", after.Seq, c.Name)
			if next.last.Seq <= before.Seq {
				continue
			}
		case after.Seq > before.Seq+1:
			holes = append(holes, hole{before, after})
		case after.Prev != before.Self:
			r.fault(after.at, Inserted, "line %d of chain %s was written after another line %d than the one here", after.Seq, c.Name, before.Seq)
		default:
			r.noteBreak(&before, &after)
		}
		laid = append(laid, next)
	}
	c.runs = laid
	return holes
}

// checkOrder finds runs that stand in the wrong place. Files may come in any order,
// but each holds one stretch of a chain. Of two runs that are the wrong way round, the shorter was moved.
func (r *reader) checkOrder(c *Chain) {
	left := map[int]bool{} // the files that the chain has gone on from
	for i := 1; i < len(c.runs); i++ {
		a, b := c.runs[i-1], c.runs[i]
		inOrder := a.first.at.Line < b.first.at.Line
		if a.first.at.File != b.first.at.File {
			left[a.first.at.File], inOrder = true, !left[b.first.at.File]
		}
		if inOrder {
			continue
		}
		if a.len() < b.len() {
			b = a
		}
		r.fault(b.first.at, Moved, "line %d of chain %s is out of order", b.first.Seq, c.Name)
	}
}

// fillHoles takes the suspects that stand in a hole for its lines, edited, and
// the rest of the hole for removed. It returns which suspects it has accounted for.
func (r *reader) fillHoles(holes []hole) (filled []bool) {
	filled = make([]bool, len(r.suspects))
	slices.SortFunc(holes, func(a, b hole) int { return a.before.at.Compare(b.before.at) })
	i := 0
	for _, h := range holes {
		for i < len(r.suspects) && r.suspects[i].at.Compare(h.before.at) <= 0 {
			i++
		}
		seq := h.before.Seq + 1
		for ; i < len(r.suspects) && seq < h.after.Seq && r.suspects[i].at.Compare(h.after.at) <= 0; i++ {
			r.fault(r.suspects[i].at, Edited, "it stands where line %d of chain %s should, but is not that line", seq, h.after.Chain)
			filled[i] = true
			seq++
		}
		if last := h.after.Seq - 1; seq == last {
			r.fault(h.after.at, Removed, "line %d of chain %s is missing before this one", seq, h.after.Chain)
		} else if seq < last {
			r.fault(h.after.at, Removed, "lines %d to %d of chain %s are missing before this one", seq, last, h.after.Chain)
		}
	}
	return filled
}
