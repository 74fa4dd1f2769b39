package client_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

func benchGuard(b *testing.B) (*client.Guard, string) {
	addr := rig.StartGuard(b, rig.NewUpstream(b, records), loopbackPolicy).Addr
	return newClient(b, client.Options{Server: addr}), addr
}

// compare runs plain and guarded by turns, so that a change in the machine's load weighs on both.
func compare(b *testing.B, plain, guarded func() error) {
	var spent [2]time.Duration
	for b.Loop() {
		for i, run := range []func() error{plain, guarded} {
			start := time.Now()
			if err := run(); err != nil {
				b.Fatal(err)
			}
			spent[i] += time.Since(start)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(spent[0])/float64(b.N), "plain-ns")
	b.ReportMetric(float64(spent[1])/float64(b.N), "guarded-ns")
	b.ReportMetric(float64(spent[1])/float64(spent[0]), "ratio")
}

// A check of a cached host, against an A query for it to the same server.
func BenchmarkCheck(b *testing.B) {
	guard, addr := benchGuard(b)
	compare(b, func() error {
		_, err := dns.Exchange(rig.Query("example.com", dns.TypeA), addr)
		return err
	}, func() error {
		_, err := guard.CheckURL(b.Context(), "https://example.com/item/42?colour=red")
		return err
	})
}

// A request on a warm connection, against plain net/http.
func BenchmarkRequest(b *testing.B) {
	guard, _ := benchGuard(b)
	site := servePage(b, "text/plain", "hello")
	through := func(web *http.Client) func() error {
		return func() error {
			_, err := get(web, site, nil)
			return err
		}
	}
	compare(b, through(&http.Client{Transport: new(http.Transport)}), through(guard.HTTPClient()))
}

// Screening of texts that name one host. "first" takes a new Screen and so includes
// the round trip for the verdict; "again" has the verdict already.
func BenchmarkScreen(b *testing.B) {
	guard, _ := benchGuard(b)
	for _, shape := range []struct{ name, item string }{
		{"prose", `"` + strings.Repeat(`The tool reads a page and says what it found: not much.\n`, 4) + `See https://example.com/a."`},
		{"records", `{"id":12345,"title":"A page about a thing","url":"https://example.com/item/42","tags":["a","b"],"ok":true}`},
		{"urls", `"https://example.com/item/42"`},
	} {
		for _, size := range []int{1e3, 1e5, 1e7} {
			data := []byte("[" + strings.Repeat(shape.item+",", size/(len(shape.item)+1)) + "0]")
			known := guard.NewScreen()
			for _, look := range []struct {
				name   string
				screen func() *client.Screen
			}{{"first", guard.NewScreen}, {"again", func() *client.Screen { return known }}} {
				b.Run(fmt.Sprintf("%s/%dKB/%s", shape.name, size/1e3, look.name), func(b *testing.B) {
					b.SetBytes(int64(len(data)))
					for b.Loop() {
						if _, err := look.screen().JSON(b.Context(), data); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
