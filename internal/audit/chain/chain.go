// Package chain seals audit lines and checks their seals.
//
// A sealed line ends in
//
//	,"seq":7,"chain":"ID","prev":"PREV","mac":"MAC"}
//
// where MAC is the first half of the HMAC-SHA256 of all that precedes `,"mac"`,
// and PREV is the first half of the MAC of the line before. So each line can be
// checked alone, in any order, and still has just one place in one chain.
package chain

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"hash"
	"strconv"
)

// Version is that of the line format.
const Version = 1

// Event is what a line says that is not a decision.
type Event string

// The events.
const (
	Started Event = "start"   // the first line of a chain
	Resumed Event = "resume"  // a new process goes on with the chain
	Closed  Event = "close"   // all decisions so far are written
	Gap     Event = "gap"     // decisions were dropped
	Traffic Event = "traffic" // the bytes of a client's connections to one host and port
)

// AfterUnsealed is the field by which a start line states that the lines before it were written with no key.
const AfterUnsealed = `,"after_unsealed":true`

// Tag is 64 bits in hexadecimal: the name of a chain, or half of a MAC.
type Tag [16]byte

// Link is the place of a line in its chain.
type Link struct {
	Chain      Tag
	Seq        uint64 // from 1
	Prev, Self Tag
}

const (
	seqKey   = `,"seq":`
	chainKey = `,"chain":"`
	prevKey  = `","prev":"`
	macKey   = `,"mac":"`
	end      = `"}`
	macLen   = 2 * len(Tag{})

	// The lengths of a line's end, from each key on.
	fromMAC   = len(macKey) + macLen + len(end)
	fromPrev  = len(prevKey) + len(Tag{}) + 1 + fromMAC
	fromChain = len(chainKey) + len(Tag{}) + fromPrev
)

// Key computes MACs. It serves one goroutine.
type Key struct {
	hmac hash.Hash
	sum  [sha256.Size]byte
	text [macLen]byte
}

// NewKey prepares a secret for use.
func NewKey(secret []byte) *Key { return &Key{hmac: hmac.New(sha256.New, secret)} }

func (k *Key) mac(covered []byte) []byte {
	k.hmac.Reset()
	k.hmac.Write(covered)
	hex.Encode(k.text[:], k.hmac.Sum(k.sum[:0])[:macLen/2])
	return k.text[:]
}

// Sealed reports whether line, for which Parse succeeded, was sealed with this key.
func (k *Key) Sealed(line []byte) bool {
	cut := len(line) - fromMAC
	return hmac.Equal(k.mac(line[:cut]), line[cut+len(macKey):][:macLen])
}

// Parse returns the place that a line claims, if it ends in a seal.
func Parse(line []byte) (link Link, ok bool) {
	if len(line) < fromChain {
		return Link{}, false
	}
	head, seal := line[:len(line)-fromChain], line[len(line)-fromChain:]
	prev, mac := seal[fromChain-fromPrev:], seal[fromChain-fromMAC:]
	if string(seal[:len(chainKey)]) != chainKey || string(prev[:len(prevKey)]) != prevKey ||
		string(mac[:len(macKey)]) != macKey || string(mac[len(macKey)+macLen:]) != end {
		return Link{}, false
	}
	digits := bytes.LastIndexByte(head, ':') + 1
	seq, err := strconv.ParseUint(string(head[digits:]), 10, 63)
	if err != nil || !bytes.HasSuffix(head[:digits], []byte(seqKey)) {
		return Link{}, false
	}
	return Link{Chain: Tag(seal[len(chainKey):]), Seq: seq, Prev: Tag(prev[len(prevKey):]), Self: Tag(mac[len(macKey):])}, true
}

// Sealer adds lines to one chain.
type Sealer struct {
	key  *Key
	last Link
}

// New starts a chain with a random name.
func New(secret []byte) *Sealer {
	s := &Sealer{key: NewKey(secret)}
	var name [len(Tag{}) / 2]byte
	hex.Encode(s.last.Self[:], name[:])
	_, _ = rand.Read(name[:]) // It never fails.
	hex.Encode(s.last.Chain[:], name[:])
	return s
}

// Resume goes on after line, if that was sealed with secret.
func Resume(secret, line []byte) (*Sealer, bool) {
	key := NewKey(secret)
	if link, ok := Parse(line); ok && key.Sealed(line) {
		return &Sealer{key, link}, true
	}
	return nil, false
}

// LastLine returns the last line of text that is not torn, or nil.
func LastLine(text []byte) []byte {
	for len(text) > 0 {
		start := bytes.LastIndexByte(text, '\n') + 1
		if line := bytes.TrimSpace(text[start:]); bytes.HasPrefix(line, []byte("{")) && json.Valid(line) {
			return line
		}
		text = text[:max(0, start-1)]
	}
	return nil
}

// Seal ends the line b[start:], which lacks only its closing brace.
func (s *Sealer) Seal(b []byte, start int) []byte {
	s.last.Seq++
	b = strconv.AppendUint(append(b, seqKey...), s.last.Seq, 10)
	b = append(append(b, chainKey...), s.last.Chain[:]...)
	b = append(append(append(b, prevKey...), s.last.Self[:]...), '"')
	mac := s.key.mac(b[start:])
	s.last.Self = Tag(mac)
	return append(append(append(b, macKey...), mac...), end...)
}
