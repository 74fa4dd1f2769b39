package chain

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

var secret = []byte("0123456789abcdef0123456789abcdef")

func seal(s *Sealer) []byte { return s.Seal([]byte(`{"host":"a.example"`), 0) }

func TestSealsAreAsDocumented(t *testing.T) {
	s, prev := New(secret), strings.Repeat("0", 16)
	for seq := range uint64(12) {
		line := seal(s)
		var got struct {
			Seq              uint64
			Chain, Prev, MAC string
		}
		if err := json.Unmarshal(line, &got); err != nil {
			t.Fatal(err)
		}
		covered, _, _ := bytes.Cut(line, []byte(`,"mac"`))
		mac := hmac.New(sha256.New, secret)
		mac.Write(covered)
		if got.Seq != seq+1 || got.Prev != prev || got.MAC != fmt.Sprintf("%x", mac.Sum(nil)[:16]) {
			t.Fatalf("line %d is %s", seq+1, line)
		}
		want := Link{Chain: Tag([]byte(got.Chain)), Seq: got.Seq, Prev: Tag([]byte(prev)), Self: Tag([]byte(got.MAC))}
		if link, ok := Parse(line); !ok || link != want {
			t.Fatalf("%s parses as %+v, %t", line, link, ok)
		}
		prev = got.MAC[:16]
	}
}

func TestEveryByteIsCovered(t *testing.T) {
	line, key := seal(New(secret)), NewKey(secret)
	for i := range line {
		edited := bytes.Clone(line)
		edited[i] ^= 1
		if _, ok := Parse(edited); ok && key.Sealed(edited) {
			t.Errorf("%s passes", edited)
		}
	}
	if !key.Sealed(line) {
		t.Error("the line itself fails")
	}
}

func TestResume(t *testing.T) {
	first := New(secret)
	last := seal(first)
	next, ok := Resume(secret, last)
	if !ok || !bytes.Equal(seal(next), seal(first)) {
		t.Error("a resumed chain differs from one that never stopped")
	}
	if _, ok := Resume(bytes.ToUpper(secret), last); ok {
		t.Error("resumed under another key")
	}
	if bytes.Equal(seal(New(secret)), last) {
		t.Error("two chains have one name")
	}
}

func TestLastLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "",
		"\n\n":                   "",
		"{\"a\":1}\n{\"a\":2}\n": `{"a":2}`,
		"{\"a\":1}\r\n{\"a\":":   `{"a":1}`,
		"{\"a\":1}\n[INFO] up\n": `{"a":1}`,
		"a\":1}\n":               "",
	} {
		if got := LastLine([]byte(text)); string(got) != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(seal(New(secret)))
	f.Fuzz(func(t *testing.T, line []byte) {
		if link, ok := Parse(line); ok && !bytes.Contains(line, append([]byte(chainKey), link.Chain[:]...)) {
			t.Errorf("%q parses as %+v", line, link)
		}
	})
}
