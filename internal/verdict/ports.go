package verdict

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// PortRange is the ports from First to Last, both included.
type PortRange struct{ First, Last uint16 }

// Ports is a set of ports: sorted ranges that neither overlap nor touch.
type Ports []PortRange

var allPorts = PortRange{1, math.MaxUint16}

// WebPorts returns the ports on which, at a public address, the name in a connection decides.
func WebPorts() Ports { return Ports{{HTTPPort, HTTPPort}, {HTTPSPort, HTTPSPort}} }

// ParsePort reads one port, from 1 to 65535.
func ParsePort(s string) (uint16, error) {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%q is not a port: want a number from 1 to 65535", s)
	}
	return uint16(n), nil
}

// ParsePorts reads "*", or a list of ports and ranges such as "80,443,8000-8999".
func ParsePorts(s string) (Ports, error) {
	if s == "*" {
		return Ports{allPorts}, nil
	}
	var ports Ports
	for item := range strings.SplitSeq(s, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := ParsePort(from)
		last, errLast := ParsePort(to)
		if errFirst != nil || errLast != nil || first > last {
			return nil, fmt.Errorf("%q is not a list of ports: write 443, 80,443, 8000-8999 or *, with numbers from 1 to 65535 and no spaces", s)
		}
		ports = append(ports, PortRange{first, last})
	}
	return ports.merged(), nil
}

// merged sorts and joins the ranges in place.
func (p Ports) merged() Ports {
	slices.SortFunc(p, func(a, b PortRange) int { return cmp.Compare(a.First, b.First) })
	out := p[:0]
	for _, r := range p {
		if n := len(out) - 1; n >= 0 && int(r.First) <= int(out[n].Last)+1 {
			out[n].Last = max(out[n].Last, r.Last)
		} else {
			out = append(out, r)
		}
	}
	return out
}

// Contains reports whether port is in the set.
func (p Ports) Contains(port uint16) bool { return p.Covers(Ports{{port, port}}) }

// Covers reports whether every port of other is in the set.
func (p Ports) Covers(other Ports) bool {
	for _, want := range other {
		for len(p) > 0 && p[0].Last < want.Last {
			p = p[1:]
		}
		if len(p) == 0 || p[0].First > want.First {
			return false
		}
	}
	return true
}

// Union returns the ports of both sets. It allocates only if neither covers the other.
func (p Ports) Union(other Ports) Ports {
	switch {
	case other.Covers(p):
		return other
	case p.Covers(other):
		return p
	default:
		return slices.Concat(p, other).merged()
	}
}

// Add is Union in place, as append is: it changes p's memory, so p must be the caller's own.
func (p Ports) Add(other Ports) Ports {
	if len(p) == 0 {
		return append(p, other...)
	}
	return append(p, other...).merged()
}

// AppendTo appends the form that ParsePorts reads.
func (p Ports) AppendTo(b []byte) []byte {
	if len(p) == 1 && p[0] == allPorts {
		return append(b, '*')
	}
	for i, r := range p {
		if i > 0 {
			b = append(b, ',')
		}
		b = strconv.AppendUint(b, uint64(r.First), 10)
		if r.Last != r.First {
			b = strconv.AppendUint(append(b, '-'), uint64(r.Last), 10)
		}
	}
	return b
}

// String returns what AppendTo appends.
func (p Ports) String() string { return string(p.AppendTo(nil)) }
