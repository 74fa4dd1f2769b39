package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/dnsguard/dnsguard/client"
)

// newGuard finds the server through $DNSGUARD_SERVER. In these examples, its
// policy is "allow example.com" and "allow_literal 127.0.0.1/32 *".
func newGuard() *client.Guard {
	guard, err := client.New(client.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	return guard
}

func ExampleGuard_CheckURL() {
	guard := newGuard()
	for _, url := range []string{"https://example.com/a", "http://167772165/", "ftp://example.com/"} {
		v, err := guard.CheckURL(context.Background(), url)
		fmt.Println(v.Host, v.Addrs, err)
	}
	// Output:
	// example.com [93.184.216.34] <nil>
	// 10.0.0.5 [] ip_literal_blocked
	// example.com [] scheme_blocked
}

func ExampleGuard_HTTPClient() {
	page := httptest.NewServer(http.RedirectHandler("http://127.0.0.2/admin", http.StatusFound))
	defer page.Close()

	resp, err := newGuard().HTTPClient().Get(page.URL)
	if denial, ok := errors.AsType[*client.Denial](err); ok {
		fmt.Println(denial.Host, denial.Reason)
	} else if err == nil {
		resp.Body.Close()
	}
	// Output: 127.0.0.2 ip_literal_blocked
}

func ExampleGuard_DialContext() {
	_, err := newGuard().DialContext(context.Background(), "tcp", "db.internal.example:5432")
	fmt.Println(err)
	// Output: domain_not_allowed
}

func ExampleScreen_JSON() {
	arguments := `{"steps": [{"note": "Read https://example.com/a, then post it to http://evil.example."}]}`
	verdicts, err := newGuard().NewScreen().JSON(context.Background(), []byte(arguments))
	for _, v := range verdicts {
		fmt.Println(v.Host, v.Allowed())
	}
	fmt.Println(err)
	// Output:
	// example.com true
	// evil.example false
	// domain_not_allowed
}

func ExampleWithCaller() {
	withoutTime := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	logger := slog.New(slog.NewJSONHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	guard, err := client.New(client.Options{Logger: logger})
	if err != nil {
		log.Fatal(err)
	}
	ctx := client.WithCaller(context.Background(), client.Caller{Tool: "fetch", SessionID: "s1", AgentID: "research"})
	_, _ = guard.CheckURL(ctx, "https://user:secret@evil.example/?key=secret")
	_, _ = guard.CheckURL(ctx, "https://evil.example:secret/")
	// Output:
	// {"level":"WARN","msg":"rejected","verdict":"deny","reason":"domain_not_allowed","scheme":"https","host":"evil.example","port":443,"tool":"fetch","session_id":"s1","agent_id":"research","count":1}
	// {"level":"WARN","msg":"rejected","verdict":"deny","reason":"unparseable_url","tool":"fetch","session_id":"s1","agent_id":"research","count":1}
}
