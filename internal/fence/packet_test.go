package fence

import (
	"encoding/hex"
	"testing"
)

var packets = map[string]string{
	// IPv4 with four bytes of options, then TCP.
	"4600003c00004000400600000af400025db8d82201010100c35001bb": "10.244.0.2 93.184.216.34:443",
	// ICMP has no port.
	"4500005400004000400100000af40002a9fea9fe0800f7ff": "10.244.0.2 169.254.169.254:0",
	// IPv6, then UDP.
	"6000000000091140fd44000000000000000000000000000226062800000000000000000000000001c3500035": "fd44::2 [2606:2800::1]:53",
	// Cut short.
	"4500003c0000400040060000": "",
}

func TestParseAttempt(t *testing.T) {
	for text, want := range packets {
		packet, _ := hex.DecodeString(text)
		got := ""
		if attempt, ok := parseAttempt(packet); ok {
			got = attempt.From.String() + " " + attempt.To.String()
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzParseAttempt(f *testing.F) {
	for text := range packets {
		packet, _ := hex.DecodeString(text)
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if a, ok := parseAttempt(packet); ok && (!a.To.IsValid() || a.From.BitLen() != a.To.Addr().BitLen()) {
			t.Errorf("got %v", a)
		}
	})
}
