package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
)

// readHosts adds the names of a hosts-file line, also those beside a bad one. It leaves
// out the machine's own: "127.0.0.1 local" must not deny cluster.local.
func (d *denyReader) readHosts(addr netip.Addr, names string, number int) error {
	var bad, skipped error
	added := false
	for names != "" && names[0] != ';' {
		var name string
		name, names = cutWord(names)
		switch {
		case isOwnEntry(addr, name):
		case isSink(addr) && d.addRange(name, number):
			added = true
		case !hasInnerDot(name):
			skipped = fmt.Errorf("%.80q after %s is not the full name of a host: write one name or address a line, and start a comment with #", name, addr.WithZone(""))
		case isAddress(name):
			bad = fmt.Errorf("%s and %.80q are not read as a range: write one as 192.0.2.0/24", addr.WithZone(""), name)
		default:
			err := d.addName(name, number)
			added, bad = added || err == nil, cmp.Or(bad, err)
		}
	}
	if !added {
		bad = cmp.Or(bad, skipped)
	}
	if bad != nil {
		return tolerated{bad}
	}
	if !added {
		d.list.Skipped.NoHost++
	}
	return nil
}

func isAddress(word string) bool {
	if word[len(word)-1] > '9' { // This spares each name the cost of an error.
		return false
	}
	_, err := netip.ParseAddr(word)
	return err == nil
}

// isSink reports whether addr is one to which a hosts file sends the names that it blocks.
func isSink(addr netip.Addr) bool { return addr.IsUnspecified() || addr.IsLoopback() }

// isOwnEntry reports whether a name at addr is about the machine or its network, and not one to block.
func isOwnEntry(addr netip.Addr, name string) bool {
	if hasInnerDot(name) {
		return strings.EqualFold(name, "localhost.localdomain") || isAddress(name) && isSink(netip.MustParseAddr(name))
	}
	kind, _ := KindOf(addr.WithZone(""))
	return strings.EqualFold(name, string(localhost)) || kind != Public && !addr.IsUnspecified()
}
