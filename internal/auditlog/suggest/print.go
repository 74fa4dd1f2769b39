package suggest

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dnsguard/dnsguard/internal/policy"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// wildcardFrom is how many names with one parent earn the offer of a wildcard.
const wildcardFrom = 3

// Print writes what Read returned as lines for a guard block or a profile.
func Print(w io.Writer, hosts []Host) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(hosts) == 0 {
		fmt.Fprintln(out, `# No host resolved without a rule. Observe a run under "unlisted log", or under a bare guard.`)
		return out.Flush()
	}
	fmt.Fprintln(out, `# The agents chose these names: read each before you paste it. Then set "unlisted deny".`)
	for len(hosts) > 0 {
		n := 1
		for n < len(hosts) && hosts[n].Profile == hosts[0].Profile {
			n++
		}
		printProfile(out, hosts[:n])
		hosts = hosts[n:]
	}
	return out.Flush()
}

func printProfile(w io.Writer, hosts []Host) {
	if profile := hosts[0].Profile; profile == "" {
		fmt.Fprintln(w, "\n# For the guard block:")
	} else {
		fmt.Fprintf(w, "\n# For profile %s:\n", profile)
	}
	children := map[verdict.Host]int{}
	for _, h := range hosts {
		if h.Refused != "" {
			continue
		}
		children[h.Name.Parent()]++
		fmt.Fprintf(w, "allow %s\t# asked %dx", h.Name, h.Count)
		for _, port := range h.Ports {
			fmt.Fprintf(w, ", refused on port %d", port)
		}
		fmt.Fprintln(w)
	}
	for _, h := range hosts {
		if parent := h.Name.Parent(); children[parent] >= wildcardFrom && hasOneOwner(parent) {
			fmt.Fprintf(w, "# %d of these fit: allow *.%s\n", children[parent], parent)
			delete(children, parent)
		}
	}
	for _, h := range hosts {
		if h.Refused != "" {
			fmt.Fprintf(w, "# Left out, since it was also refused as %s: %s\n", h.Refused, h.Name)
		}
	}
}

// hasOneOwner reports whether strangers cannot get a name right below parent, as they can below github.io.
func hasOneOwner(parent verdict.Host) bool {
	return policy.Owner(parent) != "" && !policy.Pattern{Reach: policy.OneLabel, Host: parent}.OpenToAnyone()
}
