package proxy

import (
	"encoding/binary"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/net/http/httpguts"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// The numbers of RFC 8446 and RFC 6066.
const (
	recordHeaderLen     = 5
	messageHeaderLen    = 4
	typeClientHello     = 1
	extensionServerName = 0
	nameTypeHost        = 0
	// The extensions that carry an encrypted name: ECH, and its forerunner ESNI.
	extensionECH  = 0xfe0d
	extensionESNI = 0xffce
)

// hello is what the proxy needs of a TLS ClientHello. To have crypto/tls find that takes
// a tenth of a connection's CPU time; the fuzz test holds this parser to what that one reads.
type hello struct {
	named  bool
	target verdict.Target
	ech    bool
}

// readHello reads a whole ClientHello, however it is cut into records and packets, and leaves it pending.
func readHello(s *stream) hello {
	var message []byte
	for start := 0; ; {
		if !s.await(start + recordHeaderLen) {
			return hello{}
		}
		body := start + recordHeaderLen
		end := body + int(binary.BigEndian.Uint16(s.pending[body-2:]))
		if s.pending[start] != tlsHandshakeRecord || s.pending[start+1] != 3 || end == body || !s.await(end) {
			return hello{}
		}
		if start == 0 && isWhole(s.pending[body:end]) {
			return parseHello(s.pending[body:end])
		}
		message, start = append(message, s.pending[body:end]...), end
		if isWhole(message) {
			return parseHello(message)
		}
	}
}

func isWhole(message []byte) bool {
	return len(message) >= messageHeaderLen && len(message)-messageHeaderLen >= int(binary.BigEndian.Uint32(message)&0xffffff)
}

// parseHello finds no name in a hello that has two, or any byte to spare: a server might read another there.
func parseHello(message cryptobyte.String) (h hello) {
	const versionAndRandom = 2 + 32
	var kind uint8
	var body, sessionID, ciphers, compressions, extensions cryptobyte.String
	if !message.ReadUint8(&kind) || kind != typeClientHello || !message.ReadUint24LengthPrefixed(&body) || !message.Empty() ||
		!body.Skip(versionAndRandom) || !body.ReadUint8LengthPrefixed(&sessionID) ||
		!body.ReadUint16LengthPrefixed(&ciphers) || !body.ReadUint8LengthPrefixed(&compressions) ||
		!body.ReadUint16LengthPrefixed(&extensions) || !body.Empty() {
		return hello{}
	}
	for !extensions.Empty() {
		var extension uint16
		var data cryptobyte.String
		if !extensions.ReadUint16(&extension) || !extensions.ReadUint16LengthPrefixed(&data) {
			return hello{}
		}
		switch extension {
		case extensionECH, extensionESNI:
			h.ech = true
		case extensionServerName:
			target, ok := parseServerName(data)
			if !ok || h.named {
				return hello{}
			}
			h.named, h.target = true, target
		}
	}
	return h
}

func parseServerName(data cryptobyte.String) (target verdict.Target, ok bool) {
	var kind uint8
	var list, name cryptobyte.String
	if !data.ReadUint16LengthPrefixed(&list) || !data.Empty() ||
		!list.ReadUint8(&kind) || kind != nameTypeHost || !list.ReadUint16LengthPrefixed(&name) || !list.Empty() {
		return target, false
	}
	text := string(name)
	target, err := verdict.ParseTarget(text)
	return target, err == nil && target.Port == 0 && httpguts.ValidHostHeader(text)
}
