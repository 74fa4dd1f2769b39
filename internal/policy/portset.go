package policy

import (
	"iter"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// without returns the ports of a that are not in b.
func without(a, b verdict.Ports) (left verdict.Ports) {
	for _, r := range a {
		next := int(r.First)
		for _, cut := range b {
			if int(cut.Last) < next || cut.First > r.Last {
				continue
			}
			if int(cut.First) > next {
				left = append(left, verdict.PortRange{First: uint16(next), Last: cut.First - 1})
			}
			next = int(cut.Last) + 1
		}
		if next <= int(r.Last) {
			left = append(left, verdict.PortRange{First: uint16(next), Last: r.Last})
		}
	}
	return left
}

// shared returns the ports that are in both sets.
func shared(a, b verdict.Ports) verdict.Ports { return without(a, without(a, b)) }

// each yields the ports of a set.
func each(ports verdict.Ports) iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		for _, r := range ports {
			for port := int(r.First); port <= int(r.Last); port++ {
				if !yield(uint16(port)) {
					return
				}
			}
		}
	}
}
