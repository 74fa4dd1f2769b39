package verdict

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestParseTarget(t *testing.T) {
	for input, want := range map[string]string{
		"Example.COM.":           "example.com",
		"example.com.:0443":      "example.com:443",
		"bücher.example:80":      "xn--bcher-kva.example:80",
		"1.example":              "1.example",
		"example.0xg":            "example.0xg",
		"10.0.0.5:22":            "10.0.0.5:22",
		"127.1":                  "127.0.0.1",
		"127.0.0.1.":             "127.0.0.1",
		"0X7F000001":             "127.0.0.1",
		"2130706433:80":          "127.0.0.1:80",
		"0177.0.0.01":            "127.0.0.1",
		"10.1.256":               "10.1.1.0",
		"１２７。０。０。１":              "127.0.0.1",
		"0x":                     "0.0.0.0",
		"::1":                    "::1",
		"[::1]":                  "::1",
		"[2001:DB8:0::1]:443":    "[2001:db8::1]:443",
		"2001:db8::1:443":        "2001:db8::1:443",
		"[::ffff:10.0.0.5]:8080": "[::ffff:10.0.0.5]:8080",
	} {
		if got, err := ParseTarget(input); err != nil || got.String() != want {
			t.Errorf("ParseTarget(%q) = %v, %v; want %s", input, got, err, want)
		}
	}
}

func TestParseTargetRefuses(t *testing.T) {
	for _, input := range []string{
		"", ":", ":80", "::80:", "a:", "a:0", "a:65536", "a:+80", "a:http", "a:80:90", "a b", "a/b", "user@a",
		"[a]", "[]", "[]:80", "[10.0.0.5]", "[10.0.0.5]:80", "[::1", "::1]", "::1]:80", "[[::1]]", "[::1]80", "fe80::1%eth0", "[fe80::1%eth0]:80",
		"256.0.0.1", "1.2.3.4.5", "1.2.65536", "4294967296", "08", "example.1", "example.0x1", "1_0.1", "0b1.1",
		strings.TrimSuffix(StatusQuestion, "."),
	} {
		if got, err := ParseTarget(input); err == nil {
			t.Errorf("ParseTarget(%q) = %v, want an error", input, got)
		}
	}
}

func TestEverySpellingOfAnAddressIsThatAddress(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		octets := [4]byte(rapid.SliceOfN(rapid.Byte(), 4, 4).Draw(t, "octets"))
		whole := rapid.IntRange(0, 3).Draw(t, "octets written singly")
		format := rapid.SampledFrom([]string{"%d", "0%o", "000%o", "0x%x", "0X00%X"})
		var text string
		var rest uint32
		for i, octet := range octets {
			if i < whole {
				text += fmt.Sprintf(format.Draw(t, "format"), octet) + "."
			} else {
				rest = rest<<8 | uint32(octet)
			}
		}
		text += fmt.Sprintf(format.Draw(t, "format"), rest)
		if got, err := ParseTarget(text); err != nil || got != (Target{Addr: netip.AddrFrom4(octets)}) {
			t.Fatalf("ParseTarget(%q) = %#v, %v", text, got, err)
		}
	})
}

func FuzzParseTarget(f *testing.F) {
	for _, seed := range []string{"Example.com.:443", "0x7f.1", "[::ffff:10.0.0.5]:80", "::", "bücher。example"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		got, err := ParseTarget(input)
		if err != nil {
			return
		}
		isName := IsHost(string(got.Host)) && !got.Host.Numeric()
		if isName == got.Addr.IsValid() || got.Addr.Zone() != "" {
			t.Fatalf("%q gives %#v: want either a name or an address", input, got)
		}
		if again, err := ParseTarget(strings.TrimSuffix(got.Question(), ".")); err != nil || again != got {
			t.Fatalf("%q gives %v, whose question reads as %v, %v", input, got, again, err)
		}
	})
}
