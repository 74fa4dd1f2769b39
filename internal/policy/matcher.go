package policy

import (
	"net/netip"
	"slices"

	"github.com/dnsguard/dnsguard/internal/cidr"
)

// profileID is a place in Policy.Profiles, counted from 1. The zero value is no profile.
type profileID int

// matcher finds the profile of a client.
type matcher struct {
	profiles []*ProfileSpec
	// candidates gives, for the narrowest range that holds an address, the
	// profiles whose CIDR lines all hold it, so that no query scans them all.
	candidates cidr.Table[[]profileID]
}

// newMatcher prepares the from lines of a Spec.
func newMatcher(spec *Spec) *matcher {
	m := &matcher{profiles: spec.Profiles}
	m.add(netip.MustParsePrefix("0.0.0.0/0"))
	m.add(netip.MustParsePrefix("::/0"))
	for _, profile := range spec.Profiles {
		for _, line := range profile.From {
			for prefix := range line.All() {
				m.add(prefix)
			}
		}
	}
	return m
}

func (m *matcher) add(prefix netip.Prefix) {
	var ids []profileID
	for i, profile := range m.profiles {
		if !slices.ContainsFunc(profile.From, func(line *cidr.Set) bool { return !line.Covers(prefix) }) {
			if ids = append(ids, profileID(i+1)); profile.Labels == nil {
				break
			}
		}
	}
	m.candidates.Insert(prefix, ids)
}

// Labels gives a client's value for a metadata label. It reports false while
// the client's pod, from which the label would come, is not known.
type Labels func(label string) (value string, known bool)

// match is Policy.Match.
func (m *matcher) match(client netip.Addr, labels Labels) (id profileID, settled bool) {
	if len(m.profiles) == 0 {
		return 1, true
	}
	ids, _ := m.candidates.Lookup(client)
	for _, id := range ids {
		matches, known := true, true
		for _, line := range m.profiles[id-1].Labels {
			value, ok := labels(line.Label)
			known = known && ok
			matches = matches && (!ok || slices.Contains(line.Values, value))
		}
		if matches && !known {
			return 0, false
		} else if matches {
			return id, true
		}
	}
	return 0, true
}
