package policy

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The fence redirects by these spans, and the proxy then goes by Withholds.
func TestPublicSpansAgreeWithTheBaseline(t *testing.T) {
	p := only(new(Spec))
	spans := p.Public()
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			addr := nearEdge(t).Unmap()
			inSpans := slices.ContainsFunc(spans, func(s Span) bool { return s.First.Compare(addr) <= 0 && addr.Compare(s.Last) <= 0 })
			if inSpans == p.Withholds(addr) {
				t.Fatalf("%s: in the spans %v, and withheld %[2]v", addr, inSpans)
			}
		}
	})
}
