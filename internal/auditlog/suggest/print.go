package suggest

import (
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/dnsguard/dnsguard/internal/kube/api"
)

// Format is a way to write rules, by the name that users give it.
type Format string

// The formats.
const (
	Corefile     Format = "corefile"     // lines for a guard block or a profile
	List         Format = "list"         // a file for allow_file
	EgressPolicy Format = "egresspolicy" // objects for kubectl apply; it needs Options.ByNamespace
)

// ParseFormat reads the name of a format.
func ParseFormat(name string) (Format, error) {
	f := Format(strings.ToLower(name))
	if f != Corefile && f != List && f != EgressPolicy {
		return "", errors.New("write corefile, list or egresspolicy")
	}
	return f, nil
}

func isNamespace(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }

// Print writes the rules that are ready, and the others as comments.
func (f Format) Print(w io.Writer, r Result) error {
	// Of the hosts that no rule helps, only those that a reader would miss are named.
	groups := byGroup(slices.DeleteFunc(slices.Clone(r.Suggestions), func(s Suggestion) bool { return s.Directive == "" && !s.Resolved }))
	if f == List && len(groups) > 1 {
		return fmt.Errorf("a list serves one profile, and these lines are of %d: choose one, as with -profile %s", len(groups), groups[len(groups)-1][0].Group)
	}
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(groups) == 0 {
		fmt.Fprintln(out, `# No host resolved without a rule. Observe a run under "unlisted log", or add -denied for the names that were refused.`)
		if f == EgressPolicy {
			printObject(out, "", nil) // kubectl refuses a file with no object.
		}
	} else {
		fmt.Fprintln(out, "# The agents chose these names: read each before you use it.")
	}
	for _, group := range groups {
		switch f {
		case Corefile:
			printBlock(out, group)
		case List:
			printRules(out, group, "", "%s")
		case EgressPolicy:
			for part := range slices.Chunk(group, api.MaxRules) {
				printObject(out, string(group[0].Group), part)
			}
		}
	}
	if r.Truncated {
		fmt.Fprintf(out, "# Of the blocked hosts that get no allow rule, only the first %d were considered.\n", maxBlocked)
	}
	return out.Flush()
}

func byGroup(all []Suggestion) (groups [][]Suggestion) {
	for len(all) > 0 {
		n := 1
		for n < len(all) && all[n].Group == all[0].Group {
			n++
		}
		groups, all = append(groups, all[:n]), all[n:]
	}
	return groups
}

func printBlock(w io.Writer, group []Suggestion) {
	if profile := group[0].Group; profile == "" {
		fmt.Fprintln(w, "\n"+`# In a Corefile, put these and "unlisted deny" in the guard block. As flags, write -allow NAME.`)
	} else {
		fmt.Fprintf(w, "\n# Put these and \"unlisted deny\" in profile %s.\n", profile)
	}
	printRules(w, group, "", "allow %s")
}

// printObject names the object after its rules, so that applying a later one takes no rule away.
func printObject(w io.Writer, namespace string, part []Suggestion) {
	name := fnv.New32a()
	for _, s := range part {
		fmt.Fprintln(name, s.Line())
	}
	fmt.Fprintf(w, "---\napiVersion: %s\nkind: %s\nmetadata:\n  name: suggested-%08x\n", api.GroupVersion, api.Kind, name.Sum32())
	if namespace != "" {
		fmt.Fprintf(w, "  namespace: %q\n", namespace)
	}
	fmt.Fprint(w, "spec:\n  podSelector: {}  # every pod of the namespace: narrow it with matchLabels\n  allow:\n")
	printRules(w, part, "    ", "- %q")
}

// printRules writes one group. layout says how the format spells one word of an allow rule.
func printRules(w io.Writer, group []Suggestion, indent, layout string) {
	for _, s := range group {
		if s.Ready {
			fmt.Fprintf(w, "%s%s\t# %s\n", indent, fmt.Sprintf(layout, s.Args), s.Comment())
		}
	}
	for _, o := range offers(group) {
		fmt.Fprintf(w, "%s# %s: %s\n", indent, o.why, fmt.Sprintf(layout, o.word))
	}
	for _, s := range group {
		if !s.Ready && s.Directive != "" {
			fmt.Fprintf(w, "%s# %s\t# %s\n", indent, s.Line(), s.Comment())
		}
	}
	for _, s := range group {
		if s.Directive == "" {
			fmt.Fprintf(w, "%s# Left out, since %s: %s\n", indent, s.Note, s.Host)
		}
	}
}

// Comment returns what stands beside the rule, such as "seen 3x; look: opens port 22".
func (s Suggestion) Comment() string {
	return strings.TrimSuffix(fmt.Sprintf("seen %dx; %s", s.Count, s.Note), "; ")
}
