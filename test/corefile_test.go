package test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestCorefileAsPeopleSaveIt(t *testing.T) {
	const clean = ".:1053 {\n\tguard {\n\t\t# why\n\t\tdeny a.test\n\t}\n}\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for text, want := range map[string]string{
		"\ufeff" + windows: "1 rule,", utf16: "1 rule,",
		strings.Replace(clean, "why\n", "why\r", 1): "Corefile:3: lines end in a bare carriage return",
		clean + strings.Repeat("#\n", 8<<20):        "larger than 16 MiB",
	} {
		got := rig.Run(t, "", rig.Binary(t, "dnsguard"), "validate", "-conf", rig.WriteFile(t, t.TempDir(), "Corefile", text))
		if !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("%.60q: got %+v, want %q", text, got, want)
		}
	}
}
