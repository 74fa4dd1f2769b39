package client_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func manyHosts(n int) []byte {
	var text []byte
	for i := range n {
		text = fmt.Appendf(text, "\"https://h%d.example\"\n", i)
	}
	return text
}

func nested(depth int, value string) string {
	return strings.Repeat("[", depth) + value + strings.Repeat("]", depth)
}

var hidingPlaces = []string{
	`"http://10.0.0.5"`,
	`{"http://10.0.0.5": 1}`,
	`{"a": "http://10.0.0.5", "a": "https://example.com"}`,
	`{"a": "https://example.com", "a": "http://10.0.0.5"}`,
	`{"a":[1,null,{"b":"see\nhttp://10.0.0.5\nnow"}]}`,
	`"\u0068ttp\u003a\/\/10.0.0.\u0035"`,
	`"half a pair \ud83d then http://10.0.0.5"`,
	"\"not UTF-8 \xff\\n http://10.0.0.5\"",
	`"{\"inner\": \"http:\\/\\/10.0.0.5\"}"`,
	"{}\r\n[\"http://10.0.0.5\"]\r\n",
	nested(client.MaxJSONDepth, `"http://10.0.0.5"`),
}

func TestScreenLooksEverywhere(t *testing.T) {
	for _, text := range hidingPlaces {
		_, err := newGuard().NewScreen().JSON(t.Context(), []byte(text))
		if denial, ok := errors.AsType[*client.Denial](err); !ok || denial.Host != "10.0.0.5" || denial.Reason != client.IPLiteralBlocked {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestScreenRefusesWhatItCannotRead(t *testing.T) {
	guard, server := scripted(t, rig.Patience, allowAll)
	for _, text := range []string{"", " \n", `{"a": "https://example.com"`, `"https://example.com" secret`, `{"secret": [1,]}`, `{'a': 1}`, `"\x"`} {
		if _, err := guard.NewScreen().JSON(t.Context(), []byte(text)); !errors.Is(err, client.ErrNotJSON) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", text, err)
		}
	}
	for name, text := range map[string]string{
		"depth": nested(client.MaxJSONDepth+1, ""),
		"size":  `"https://example.com"` + strings.Repeat(" ", client.MaxJSONBytes),
		"hosts": string(manyHosts(client.MaxJSONHosts + 1)),
		"URL":   `["https://example.com", "http://` + strings.Repeat("a", 5000) + `"]`,
	} {
		if verdicts, err := guard.NewScreen().JSON(t.Context(), []byte(text)); len(verdicts) != 1 || fmt.Sprint(err) != "input_too_large" {
			t.Errorf("%s: got %d verdicts, %v", name, len(verdicts), err)
		}
	}
	if n := len(server.Queries()); n != 0 {
		t.Errorf("refused input cost %d queries", n)
	}
}

// asked returns the questions so far. A datagram that was sent again counts once.
func asked(server *rig.Upstream) []string {
	var names []string
	seen := map[string]bool{}
	for _, query := range server.Queries() {
		if key := fmt.Sprint(query.Id, query.Question); !seen[key] {
			seen[key] = true
			names = append(names, query.Question[0].Name)
		}
	}
	slices.Sort(names)
	return names
}

func TestScreenAsksOnceAndConcurrently(t *testing.T) {
	// No question is answered until three different ones have come.
	var names sync.Map
	var count atomic.Int32
	guard, server := scripted(t, rig.Patience, func(query *dns.Msg) *dns.Msg {
		if _, known := names.LoadOrStore(query.Question[0].Name, true); !known {
			count.Add(1)
		}
		if count.Load() < 3 {
			return nil
		}
		return allowAll(query)
	})
	screen := guard.NewScreen()
	for _, text := range []string{
		`["https://a.example/1", "HTTPS://A.example.:443/2", "http://a.example:443", "http://a.example", "http://b.example"]`,
		`["https://a.example/3", "http://c.example"]`,
	} {
		if _, err := screen.JSON(t.Context(), []byte(text)); err != nil {
			t.Fatal(err)
		}
	}
	if got := asked(server); !slices.Equal(got, []string{"a.example:443.", "a.example:80.", "b.example:80.", "c.example:80."}) {
		t.Errorf("asked %v", got)
	}
}

func TestScreenRemembersDenialsButNotFailures(t *testing.T) {
	for reason, wantQueries := range map[client.Reason]int{client.DomainDenied: 1, client.UpstreamTimeout: 2} {
		guard, server := scripted(t, rig.Patience, func(query *dns.Msg) *dns.Msg { return txtReply(query, "verdict=deny reason="+string(reason)) })
		screen := guard.NewScreen()
		for range 2 {
			if _, err := screen.JSON(t.Context(), manyHosts(1)); fmt.Sprint(err) != string(reason) {
				t.Errorf("got %v, want %s", err, reason)
			}
		}
		if got := asked(server); len(got) != wantQueries {
			t.Errorf("%s: asked %v", reason, got)
		}
	}
}

// What passes must be JSON to encoding/json too, with no string that is a denied URL.
func FuzzScreen(f *testing.F) {
	for _, text := range hidingPlaces {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := newGuard().NewScreen().JSON(t.Context(), []byte(text)); err != nil {
			return
		}
		dec := json.NewDecoder(strings.NewReader(text))
		dec.UseNumber()
		for strings.TrimSpace(text[dec.InputOffset():]) != "" {
			token, err := dec.Token()
			if s, _ := token.(string); err != nil || strings.HasSuffix(s, "http://10.0.0.5") {
				t.Fatalf("%q passed, yet holds %q, %v", text, s, err)
			}
		}
	})
}
