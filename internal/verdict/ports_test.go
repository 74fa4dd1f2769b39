package verdict

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParsePorts(t *testing.T) {
	for input, want := range map[string]string{
		"*":                   "*",
		"1-65535":             "*",
		"443,80,443":          "80,443",
		"81,80,82-90,85-87":   "80-90",
		"65535,65534,1":       "1,65534-65535",
		"100-65535,65535,200": "100-65535",
	} {
		if got, err := ParsePorts(input); err != nil || got.String() != want {
			t.Errorf("ParsePorts(%q) = %v, %v; want %s", input, got, err, want)
		}
	}
	for _, input := range []string{"", "0", "65536", "80,", ",80", "80, 443", "90-80", "80-", "-80", "1-2-3", "*,80", "+80", "0x50", "http"} {
		if got, err := ParsePorts(input); err == nil {
			t.Errorf("ParsePorts(%q) = %v, want an error", input, got)
		}
	}
}

const highestDrawn = 40

// drawPorts returns a set as ParsePorts reads it, and the same set as one bit a port.
func drawPorts(t *rapid.T) (ports Ports, bits uint64) {
	var items []string
	for range rapid.IntRange(1, 5).Draw(t, "ranges") {
		first := rapid.IntRange(1, highestDrawn).Draw(t, "first")
		last := rapid.IntRange(first, highestDrawn).Draw(t, "last")
		items = append(items, fmt.Sprintf("%d-%d", first, last))
		bits |= 1<<(last+1) - 1<<first
	}
	ports, err := ParsePorts(strings.Join(items, ","))
	if err != nil {
		t.Fatal(err)
	}
	return ports, bits
}

func TestPortsBehaveAsSets(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, aBits := drawPorts(t)
		b, bBits := drawPorts(t)
		union := a.Union(b)
		for port := range uint16(highestDrawn + 2) {
			inA, inB := aBits>>port&1 == 1, bBits>>port&1 == 1
			if a.Contains(port) != inA || b.Contains(port) != inB || union.Contains(port) != (inA || inB) {
				t.Fatalf("port %d in %v, %v and their union %v", port, a, b, union)
			}
		}
		if a.Covers(b) != (bBits&^aBits == 0) {
			t.Fatalf("%v covers %v: got %v", a, b, a.Covers(b))
		}
	})
}

func FuzzParsePorts(f *testing.F) {
	f.Add("443,80,8000-8999,65535")
	f.Fuzz(func(t *testing.T, input string) {
		ports, err := ParsePorts(input)
		if err != nil {
			return
		}
		for i, r := range ports {
			if r.First == 0 || r.First > r.Last || i > 0 && int(ports[i-1].Last)+1 >= int(r.First) {
				t.Fatalf("%q gives ranges that are out of order or touch: %#v", input, ports)
			}
		}
		if again, err := ParsePorts(ports.String()); err != nil || !slices.Equal(again, ports) {
			t.Fatalf("%q gives %v, and that gives %v, %v", input, ports, again, err)
		}
	})
}
