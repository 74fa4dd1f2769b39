// Package verify checks the chains in an audit log.
//
// Reading reduces the log to runs, stretches of lines that follow each other in
// one chain and one file, and suspects, audit lines without a good seal. An intact
// log has few of either. Judging then lays each chain's runs end to end.
package verify

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"
)

// The limits on what is remembered. An intact log has one run for each chain in each file.
const (
	maxRuns     = 200_000
	maxSuspects = 100_000
)

// end is the first or last line of a run.
type end struct {
	chain.Link
	at    auditlog.Place
	time  [len(audit.TimeLayout)]byte
	event chain.Event // only Closed and Resumed matter
}

type run struct{ first, last end }

func (r run) len() uint64 { return r.last.Seq - r.first.Seq + 1 }

// flaw is what is wrong with a suspect.
type flaw uint8

const (
	badSeal flaw = iota
	noSeal
	cutShort
)

type suspect struct {
	at      auditlog.Place
	flaw    flaw
	excused bool // what follows shows that it may have been cut short by accident
}

type reader struct {
	Result
	keys   []*chain.Key
	parser auditlog.Parser
	chains map[chain.Tag]*Chain
	latest *Chain
	runs   int

	suspects []suspect
	// Of the suspects, the last few have had no good line after them.
	fresh       int
	freshUntold uint64 // those with no seal that found no room
	fragment    []byte // the last that was cut short
}

// Log checks the lines of in, each of whose chains must be under one of the keys.
func Log(in auditlog.Input, keys [][]byte) (*Result, error) {
	r := &reader{chains: map[chain.Tag]*Chain{}}
	for _, key := range keys {
		r.keys = append(r.keys, chain.NewKey(key))
	}
	visit := func(_, object []byte, at auditlog.Place) (bool, error) { return r.visit(object, at) }
	if err := in.Objects(visit); err != nil {
		return nil, err
	}
	r.excuseFresh()
	r.judge()
	return &r.Result, nil
}

func (r *reader) visit(line []byte, at auditlog.Place) (audited bool, err error) {
	link, sealed := chain.Parse(line)
	if sealed {
		if key := r.keyOf(line, link); key != nil {
			return true, r.add(line, link, key, at)
		}
		// After a crash, another process may append its line straight to a torn one.
		if cut := bytes.LastIndex(line, []byte(auditlog.Opening)); cut > 0 {
			r.suspect(line[:cut], at, cutShort)
			return r.visit(line[cut:], at)
		}
		r.suspect(line, at, badSeal)
		return true, nil
	}
	switch e := r.parser.Parse(line); e.Form {
	case auditlog.Other:
		// A forger could spoil a field just enough for this parser, and still fool a person or jq.
		if !hasKeys(line, `"verdict"`, `"host"`) && !hasKeys(line, `"chain"`, `"mac"`) || !json.Valid(line) {
			return false, nil
		}
		r.suspect(line, at, noSeal)
	case auditlog.Torn:
		r.suspect(line, at, cutShort)
	case auditlog.ClientDecision:
		r.Uncovered++
	case auditlog.Decision, auditlog.Traffic, auditlog.Event:
		r.suspect(line, at, noSeal)
	}
	return true, nil
}

func hasKeys(line []byte, a, b string) bool {
	return bytes.Contains(line, []byte(a)) && bytes.Contains(line, []byte(b))
}

// keyOf returns the key that sealed line, or nil.
func (r *reader) keyOf(line []byte, link chain.Link) *chain.Key {
	if r.latest == nil || r.latest.Name != link.Chain {
		r.latest = r.chains[link.Chain]
	}
	keys := r.keys
	if r.latest != nil {
		keys = []*chain.Key{r.latest.key}
	}
	for _, key := range keys {
		if key.Sealed(line) {
			return key
		}
	}
	return nil
}

func (r *reader) suspect(line []byte, at auditlog.Place, f flaw) {
	if len(r.suspects) == maxSuspects {
		r.Untold++
		if f == noSeal {
			r.freshUntold++
		}
		return
	}
	if r.fresh > 0 && r.suspects[len(r.suspects)-1].at.File != at.File {
		r.excuseFresh()
	}
	r.suspects = append(r.suspects, suspect{at: at, flaw: f})
	r.fresh++
	if f == cutShort {
		r.fragment = append(r.fragment[:0], line...)
	}
}

// excuseFresh marks the latest suspects as standing where a write may have ended.
func (r *reader) excuseFresh() {
	for i := range r.fresh {
		r.suspects[len(r.suspects)-1-i].excused = true
	}
	r.fresh = 0
}

// add takes a line with a good seal, whose chain is r.latest if it is known.
func (r *reader) add(line []byte, link chain.Link, key *chain.Key, at auditlog.Place) error {
	r.Sealed++
	this := end{Link: link, at: at}
	afterTime := line[len(auditlog.Opening):]
	afterTime = afterTime[copy(this.time[:], afterTime):]
	if bytes.HasPrefix(afterTime, []byte(`","event":`)) {
		var err error
		if this.event, err = r.event(line, at); err != nil {
			return err
		}
	}
	// A write that fails part way is done again, from the start of the line.
	if r.fresh > 0 && (r.suspects[len(r.suspects)-1].at.File != at.File || len(r.fragment) > 0 && bytes.HasPrefix(line, r.fragment)) {
		r.excuseFresh()
	}
	r.fresh, r.freshUntold, r.fragment = 0, 0, r.fragment[:0]

	c := r.latest
	if c == nil {
		c = &Chain{Name: link.Chain, key: key}
		r.chains[link.Chain], r.Chains = c, append(r.Chains, c)
	} else if last := &c.runs[len(c.runs)-1].last; link.Seq == last.Seq+1 && link.Prev == last.Self && at.File == last.at.File {
		r.noteBreak(last, &this)
		*last = this
		return nil
	}
	r.runs++
	if r.runs > maxRuns {
		return fmt.Errorf("the chains are in over %d pieces; verify fewer files at once, each in the order it was written", maxRuns)
	}
	c.runs = append(c.runs, run{this, this})
	return nil
}

func (r *reader) event(line []byte, at auditlog.Place) (chain.Event, error) {
	e := r.parser.Parse(line)
	if e.Version > chain.Version {
		return "", auditlog.ErrVersion
	}
	switch e.Event {
	case chain.Gap:
		r.note(at, Gap, fmt.Sprintf("the guard dropped %d decisions that it could not write", e.Count))
	case chain.Started:
		if bytes.Contains(line, []byte(chain.AfterUnsealed)) {
			r.forgiveUnsealed()
		}
		r.excuseFresh()
	case chain.Resumed:
		r.excuseFresh()
		return chain.Resumed, nil
	case chain.Closed:
		return chain.Closed, nil
	}
	return "", nil
}

// forgiveUnsealed counts the latest lines with no seal as written before the key was set.
func (r *reader) forgiveUnsealed() {
	from := len(r.suspects) - r.fresh
	kept := len(slices.DeleteFunc(r.suspects[from:], func(s suspect) bool { return s.flaw != badSeal }))
	r.Uncovered += uint64(r.fresh-kept) + r.freshUntold
	r.Untold -= r.freshUntold
	r.suspects, r.fresh = r.suspects[:from+kept], kept
}

func (r *reader) noteBreak(before, after *end) {
	if after.event == chain.Resumed && before.event != chain.Closed {
		r.note(after.at, Break, fmt.Sprintf("the guard ended without closing chain %s; decisions made just before %s may be missing",
			after.Chain, after.time))
	}
}

func (r *reader) note(at auditlog.Place, kind Kind, detail string) {
	if len(r.Notes) < maxSuspects {
		r.Notes = append(r.Notes, Finding{at, kind, detail})
	}
}
