package verify

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dnsguard/dnsguard/internal/audit/chain"
	"github.com/dnsguard/dnsguard/internal/auditlog"

	"github.com/dustin/go-humanize/english"
)

// Result is what a log turned out to be.
type Result struct {
	Chains []*Chain
	Faults []Finding // signs of tampering, in the order of the input
	Notes  []Finding // crashes, torn lines and gaps, in the order of the input

	Sealed    uint64 // lines with a good seal
	Uncovered uint64 // lines of the client library, and those from before a key was set
	Untold    uint64 // bad lines beyond those in Faults
}

// Intact reports whether there are chains and nothing in them was altered.
func (r *Result) Intact() bool { return r.Sealed > 0 && len(r.Faults) == 0 && r.Untold == 0 }

// Chain is as much of one chain as the log holds.
type Chain struct {
	Name        chain.Tag
	First, Last uint64 // sequence numbers
	From, To    string // the times of those lines
	Closed      bool   // the last line says that the guard shut down cleanly

	key  *chain.Key
	runs []run
}

// Kind is what befell a line.
type Kind string

// The faults, then the notes.
const (
	Edited   Kind = "edited"
	Removed  Kind = "removed"
	Inserted Kind = "inserted"
	Moved    Kind = "moved"

	Torn  Kind = "torn"
	Break Kind = "break"
	Gap   Kind = "gap"
)

// Finding is one thing to tell about a line.
type Finding struct {
	At     auditlog.Place
	Kind   Kind
	Detail string
}

// shown is how many faults, and how many notes, are printed.
const shown = 20

// Print writes the result for people. The first line is the verdict, with the first fault.
func (r *Result) Print(w io.Writer, in auditlog.Input) {
	switch {
	case r.Intact():
		fmt.Fprintf(w, "intact: %s in %s\n", english.Plural(int(r.Sealed), "line", ""), english.Plural(len(r.Chains), "chain", ""))
	case r.Sealed == 0:
		fmt.Fprintln(w, "not verified: no line is sealed with this key; is it the guard's audit_key, and are the lines as the guard wrote them?")
		return
	default:
		fmt.Fprint(w, "altered: ")
		printFindings(w, in, r.Faults, r.Untold)
	}

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nCHAIN\tFIRST\tLAST\tFROM\tTO\tEND")
	partial := false
	for _, c := range r.Chains {
		ending := "not closed"
		if c.Closed {
			ending = "closed cleanly"
		}
		partial = partial || c.First > 1
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\n", c.Name, c.First, c.Last, c.From, c.To, ending)
	}
	_ = table.Flush()

	if len(r.Notes) > 0 || r.Uncovered > 0 || partial {
		fmt.Fprintln(w)
	}
	printFindings(w, in, r.Notes, 0)
	if partial {
		fmt.Fprintln(w, "A chain that does not begin at 1 has earlier lines, which are not in this input.")
	}
	if r.Uncovered > 0 {
		fmt.Fprintf(w, "No chain covers %s, from the client library or from before audit_key was set.\n", english.Plural(int(r.Uncovered), "line", ""))
	}
}

func printFindings(w io.Writer, in auditlog.Input, findings []Finding, untold uint64) {
	n := min(len(findings), shown)
	for _, f := range findings[:n] {
		fmt.Fprintf(w, "%s: %s: %s\n", in.Name(f.At), f.Kind, f.Detail)
	}
	if more := uint64(len(findings)-n) + untold; more > 0 {
		fmt.Fprintf(w, "and %d more\n", more)
	}
}
