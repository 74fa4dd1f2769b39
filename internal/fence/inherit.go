package fence

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/dnsguard/dnsguard/internal/grants"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// noteOf returns the host and its CNAME targets as one line, which is kept in the table for the next guard.
func noteOf(b *grants.Basis) string {
	if len(b.Aliases) == 0 {
		return string(b.Host)
	}
	return string(b.Host) + " " + strings.Join(b.Aliases, " ")
}

// parseNote reads what noteOf returns, as the basis of a grant at addr.
func parseNote(note string, addr netip.Addr) (*grants.Basis, bool) {
	names := strings.Split(note, " ")
	if slices.ContainsFunc(names, func(name string) bool { return !verdict.IsHost(name) }) {
		return nil, false
	}
	return &grants.Basis{Host: verdict.Host(names[0]), Aliases: names[1:], Addrs: []netip.Addr{addr}}, true
}

// inherit turns the elements of an earlier guard's table into grants, one for each host and address.
func inherit(table *grants.Table, elements []element, now time.Time) {
	type pair struct {
		host verdict.Host
		addr netip.Addr
	}
	found := map[pair]*grants.Grant{}
	for _, e := range elements {
		key := pair{e.basis.Host, e.addr}
		g := found[key]
		if g == nil {
			g = &grants.Grant{Client: namespace, Basis: *e.basis, Addrs: e.basis.Addrs}
			found[key] = g
		}
		g.Ports = g.Ports.Union(verdict.Ports{{First: max(e.ports.First, 1), Last: e.ports.Last}})
		if until := now.Add(e.timeout); until.After(g.Until) {
			g.Until = until
		}
	}
	for _, g := range found {
		_ = table.Add(g, now) // without room, the host's next query makes the grant again
	}
}
