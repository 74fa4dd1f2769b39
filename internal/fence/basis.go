package fence

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// Basis is the records for which a grant was made. A later policy may deny the
// grant for any of them. It is never changed once made.
type Basis struct {
	Host    verdict.Host
	Aliases []string     // the names that its CNAMEs lead to
	Addrs   []netip.Addr // every address that upstream gave
}

// Judge returns the addresses that a policy would give out for these records, and their ports.
type Judge func(*Basis) ([]netip.Addr, verdict.Ports)

// note returns the host and its aliases as one line, which is kept in the table for the next guard.
func (b *Basis) note() string {
	if len(b.Aliases) == 0 {
		return string(b.Host)
	}
	return string(b.Host) + " " + strings.Join(b.Aliases, " ")
}

// parseNote reads what note returns, as the basis of a grant at addr.
func parseNote(note string, addr netip.Addr) (*Basis, bool) {
	names := strings.Split(note, " ")
	if slices.ContainsFunc(names, func(name string) bool { return !verdict.IsHost(name) }) {
		return nil, false
	}
	return &Basis{verdict.Host(names[0]), names[1:], []netip.Addr{addr}}, true
}

// ruling is what a Judge returned, with the addresses sorted.
type ruling struct {
	addrs []netip.Addr
	ports verdict.Ports
}

func (j Judge) rule(b *Basis) ruling {
	addrs, ports := j(b)
	return ruling{slices.SortedFunc(slices.Values(addrs), netip.Addr.Compare), ports}
}

func (r ruling) portsAt(addr netip.Addr) verdict.Ports {
	if _, given := slices.BinarySearchFunc(r.addrs, addr, netip.Addr.Compare); !given {
		return nil
	}
	return r.ports
}
