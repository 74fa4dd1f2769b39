package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// WriteJSON writes the report as one object, with all its rows.
func (r *Report) WriteJSON(w io.Writer) error {
	// The tables that built the report are garbage by now, and its text may take 30 MB.
	runtime.GC()
	return json.NewEncoder(w).Encode(r)
}

// Print writes the report for people, with at most top rows in a table; 0 is all.
func (r *Report) Print(w io.Writer, top int) error {
	if r.Empty() {
		_, err := fmt.Fprintln(w, "No decisions to report.")
		return err
	}
	p := printer{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), top}
	if r.Alerts() == 0 {
		fmt.Fprint(p, "Nothing needs a look.\n\n")
	}
	table(p, "Needs a look: public, then resolved inward", "HOST\tPUBLIC\tINWARD\tAGENT\tRULE", r.Rebinds, func(x Rebind) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s\t%s", x.Host, stamp(x.PublicAt), stamp(x.InwardAt), x.Agent, x.Rule)
	})
	table(p, "Needs a look: attempts on a metadata service", "COUNT\tAGENT\tHOST\tTARGET", r.Metadata, func(x Attempt) string {
		return fmt.Sprintf("%d\t%s\t%s\t%s", x.Count, x.Agent, x.Host, x.Target)
	})
	table(p, "Needs a look: many names under one domain", "NAMES\tAGENT\tDOMAIN", r.ManyNames, func(x Spread) string {
		return fmt.Sprintf("%d\t%s\t%s", x.Names, x.Agent, x.Domain)
	})
	table(p, "Needs a look: sent far more than it returned", "SENT\tRECEIVED\tAGENT\tHOST", r.Uploads, func(x Upload) string {
		return fmt.Sprintf("%s\t%s\t%s\t%s", Size(x.Sent), Size(x.Received), cmp.Or(x.Agent, "several"), x.Host)
	})
	if r.Dropped > 0 {
		fmt.Fprintf(p, "Needs a look: the guard dropped %d decisions that it could not write.\n\n", r.Dropped)
	}

	table(p, "Hosts", "HOST\tSTATUS\tPORTS\tLOOKUPS\tCONNS\tDENIED\tSENT\tRECEIVED\tFIRST\tLAST\tAGENTS", r.Hosts, func(h *Host) string {
		return fmt.Sprintf("%s\t%s\t%s\t%d\t%d\t%d\t%s\t%s\t%s\t%s\t%s", h.Host, h.Status, cmp.Or(h.PortList(), "-"),
			h.Lookups, h.Connections, h.Denied, Size(h.Sent), Size(h.Received), r.Clock(h.First), r.Clock(h.Last), h.AgentList())
	})
	table(p, "Denials by reason", "COUNT\tREASON", r.ByReason, Row.cells)
	table(p, "Denials by host", "COUNT\tHOST", r.ByHost, Row.cells)
	table(p, "Denials by agent", "COUNT\tAGENT", r.ByAgent, Row.cells)
	table(p, "Hits by rule", "COUNT\tRULE", r.ByRule, Row.cells)
	table(p, "Rules that never fired", "PROFILE\tRULE", r.NeverFired, func(x Unused) string {
		return fmt.Sprintf("%s\t%s", cmp.Or(x.Profile, "-"), x.Rule)
	})
	if r.NeverFired != nil && len(r.NeverFired) == 0 {
		fmt.Fprint(p, "Every rule fired.\n\n")
	}

	v := r.Verdicts
	fmt.Fprintf(p, "Decisions: %d (allow %d, strip %d, deny %d, would_deny %d)\n", r.Decisions, v.Allow, v.Strip, v.Deny, v.WouldDeny)
	if r.ClientLibrary > 0 {
		fmt.Fprintf(p, "Of those, from the client library: %d\n", r.ClientLibrary)
	}
	if !r.From.IsZero() {
		fmt.Fprintf(p, "From %s to %s\n", stamp(r.From), stamp(r.To))
	}
	for _, note := range r.Notes {
		fmt.Fprintln(p, note)
	}
	return p.Flush()
}

type printer struct {
	*tabwriter.Writer
	top int
}

func table[T any](p printer, title, header string, rows []T, cells func(T) string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(p, "%s\n  %s\n", title, header)
	shown := min(len(rows), cmp.Or(p.top, len(rows)))
	for _, row := range rows[:shown] {
		fmt.Fprintf(p, "  %s\n", cells(row))
	}
	if shown < len(rows) {
		fmt.Fprintf(p, "  and %d more; -top 0 shows all\n", len(rows)-shown)
	}
	fmt.Fprintln(p)
}

func (r Row) cells() string { return fmt.Sprintf("%d\t%s", r.Count, r.Name) }

// Clock returns a time of the report in UTC, with as much of its date as tells it from the others.
func (r *Report) Clock(t time.Time) string {
	switch {
	case r.From.Year() != r.To.Year():
		return t.Format(time.DateTime)
	case r.From.YearDay() != r.To.YearDay():
		return t.Format("Jan 02 15:04:05")
	default:
		return t.Format(time.TimeOnly)
	}
}

// Size returns a number of bytes for people, and "-" for none.
func Size(bytes uint64) string {
	if bytes == 0 {
		return "-"
	}
	return humanize.Bytes(bytes)
}

func stamp(t time.Time) string { return t.Format(time.RFC3339) }
