package interop

import (
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/dnsguard/dnsguard/test/rig"
)

func TestCurlAfterRebinding(t *testing.T) {
	rig.Need(t, "curl")
	if !rig.InNamespace(t) {
		return
	}
	rig.Must(t, "ip", "address", "add", publicV4+"/32", "dev", "lo")
	serve(t, publicV4, "public")
	reached := serve(t, "127.0.0.1", "internal")
	curl := func(host string) rig.Result {
		return rig.Run(t, "", "curl", "--disable", "--silent", "--noproxy", "*", "http://"+host+"/")
	}

	const before = "site.example. 0 A " + publicV4
	for name, after := range map[string]string{
		"loopback":            "site.example. 0 A 127.0.0.1",
		"unspecified":         "site.example. 0 A 0.0.0.0",
		"loopback beside it":  before + "\nsite.example. 0 A 127.0.0.1",
		"mapped in AAAA":      before + "\nsite.example. 0 AAAA ::ffff:127.0.0.1",
		"behind another name": "site.example. 0 CNAME inner.example.\ninner.example. 0 A 127.0.0.1",
	} {
		t.Run(name, func(t *testing.T) {
			upstream := rig.NewUpstream(t, before)
			startPod(t, upstream, "guard {\nmin_ttl 1s\n}")
			if r := curl("site.example"); r.Stdout != "public" {
				t.Fatalf("before the flip: %+v", r)
			}
			upstream.SetRecords(t, after)
			rig.Eventually(t, "curl to find no address", func() bool {
				const couldNotResolve = 6
				r := curl("site.example")
				if r.Code != couldNotResolve && r.Stdout != "public" {
					t.Fatalf("after the flip: %+v", r)
				}
				return r.Code == couldNotResolve
			})
		})
	}
	if n := reached.Load(); n != 0 {
		t.Errorf("the loopback listener got %d connections", n)
	}
	if r := curl("127.0.0.1"); r.Stdout != "internal" || reached.Load() == 0 {
		t.Errorf("the loopback listener would not have noticed: %+v", r)
	}
}

// serve gives body on port 80 of an address in the test's namespace, and counts its connections.
func serve(t *testing.T, addr, body string) *atomic.Int64 {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(addr, "80"))
	if err != nil {
		t.Fatal(err)
	}
	var connections atomic.Int64
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				connections.Add(1)
			}
		},
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return &connections
}
