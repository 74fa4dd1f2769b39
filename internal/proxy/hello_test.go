package proxy

import (
	"bytes"
	"crypto/tls"
	"strings"
	"testing"

	"golang.org/x/crypto/cryptobyte"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

type extension struct {
	kind uint16
	data string
}

func prefixed(text string) string {
	return string([]byte{byte(len(text) >> 8), byte(len(text))}) + text
}

func names(hosts ...string) extension {
	var list string
	for _, host := range hosts {
		list += "\x00" + prefixed(host)
	}
	return extension{extensionServerName, prefixed(list)}
}

func messageWith(extensions ...extension) []byte {
	b := cryptobyte.NewBuilder([]byte{typeClientHello})
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes([]byte("\x03\x03" + strings.Repeat("r", 32) + "\x00" + prefixed("\x13\x01") + "\x01\x00"))
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			for _, e := range extensions {
				b.AddUint16(e.kind)
				b.AddBytes([]byte(prefixed(e.data)))
			}
		})
	})
	return b.BytesOrPanic()
}

func TestParseHello(t *testing.T) {
	named := hello{named: true, target: verdict.Target{Host: "ok.example"}}
	hidden := hello{named: true, target: named.target, ech: true}
	for name, c := range map[string]struct {
		message []byte
		want    hello
	}{
		"one name":           {messageWith(extension{0x0a0a, ""}, names("Ok.Example")), named},
		"a final dot":        {messageWith(names("ok.example.")), named},
		"ECH":                {messageWith(extension{extensionECH, "x"}, names("ok.example")), hidden},
		"ESNI":               {messageWith(names("ok.example"), extension{extensionESNI, "x"}), hidden},
		"two names":          {messageWith(names("ok.example", "other.example")), hello{}},
		"two extensions":     {messageWith(names("other.example"), names("ok.example")), hello{}},
		"a NUL":              {messageWith(names("other.example\x00.ok.example")), hello{}},
		"a second hello too": {append(messageWith(names("ok.example")), messageWith(names("other.example"))...), hello{}},
	} {
		if got := parseHello(c.message); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

// FuzzHello holds the parser to crypto/tls: where both find a name, it is the same.
func FuzzHello(f *testing.F) {
	f.Add([]byte(helloFor(&tls.Config{ServerName: "ok.example", MaxVersion: tls.VersionTLS12})[recordHeaderLen:]))
	f.Add(messageWith(extension{21, "padding"}, names("ok.example")))
	f.Fuzz(func(t *testing.T, message []byte) {
		got := parseHello(message)
		name := serverName(bytes.NewReader([]byte("\x16\x03\x01" + prefixed(string(message)))))
		if want, _ := verdict.ParseTarget(name); got.named && name != "" && got.target != want {
			t.Fatalf("found %v where crypto/tls finds %q", got.target, name)
		}
	})
}
