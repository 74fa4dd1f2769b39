package client_test

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

const (
	tokenEnv   = "GUARDFETCH_TOKEN"
	token      = "correct-horse"
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`
)

func serveFetch(t *testing.T, addr string, args ...string) *rig.Process {
	t.Helper()
	process := rig.Spawn(t, exec.Command(rig.Binary(t, "guardfetch"), append(args, "-http", addr)...))
	process.Await(t, "guardfetch is ready")
	return process
}

// sendMCP returns the status of a good request after change, which is a header or the method.
func sendMCP(t *testing.T, addr string, changes ...string) int {
	t.Helper()
	req, _ := http.NewRequest(http.MethodPost, "http://"+addr+"/mcp", strings.NewReader(initialize))
	req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Authorization": {"Bearer " + token}}
	for _, change := range changes {
		switch name, value, _ := strings.Cut(change, ": "); name {
		case "Method":
			req.Method = value
		case "Host":
			req.Host = value
		default:
			req.Header.Set(name, value)
		}
	}
	resp, err := new(http.Transport).RoundTrip(req)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	return resp.StatusCode
}

func TestGuardfetchOverHTTP(t *testing.T) {
	t.Setenv(tokenEnv, token+"\n")
	addr := rig.FreeAddr(t)
	process := serveFetch(t, addr, "-server", rig.FreeAddr(t), "-http-host", "Fetch.tools.test")
	for changes, want := range map[string]int{
		"Host: localhost:8080":                   http.StatusOK,
		"Host: [::1]":                            http.StatusOK,
		"Host: fetch.tools.test":                 http.StatusOK,
		"Origin: http://" + addr:                 http.StatusOK,
		"Host: evil.test":                        http.StatusForbidden,
		"Host: localhost.evil.test":              http.StatusForbidden,
		"Origin: http://evil.test":               http.StatusForbidden,
		"Origin: null":                           http.StatusForbidden,
		"Origin: http://evil.test,Method: GET":   http.StatusForbidden,
		"Authorization: ":                        http.StatusUnauthorized,
		"Authorization: Bearer " + token + "-no": http.StatusUnauthorized,
		"Mcp-Session-Id: made-up":                http.StatusNotFound,
	} {
		if got := sendMCP(t, addr, strings.Split(changes, ",")...); got != want {
			t.Errorf("%s: got %d, want %d", changes, got, want)
		}
	}
	if code := process.Stop(t); code != 0 {
		t.Errorf("exit %d on SIGTERM", code)
	}
}

func TestGuardfetchNeedsATokenBeyondLoopback(t *testing.T) {
	if !rig.InNamespace(t) {
		return
	}
	t.Setenv(client.ServerEnv, "127.0.0.1")
	t.Setenv(tokenEnv, " ")
	rig.Must(t, "ip", "addr", "add", "10.0.0.5", "dev", "lo")
	for _, addr := range []string{":8080", "0.0.0.0:8080", "[::]:8080", "10.0.0.5:8080"} {
		if got := rig.Run(t, "", rig.Binary(t, "guardfetch"), "-http", addr); got.Code != 2 || !strings.Contains(got.Stderr, tokenEnv) {
			t.Errorf("%s: got %+v", addr, got)
		}
	}
	serveFetch(t, "127.0.0.1:8081")
	t.Setenv(tokenEnv, token)
	serveFetch(t, ":8080")
	if open, locked := sendMCP(t, "127.0.0.1:8081", "Authorization: "), sendMCP(t, "10.0.0.5:8080"); open != http.StatusOK || locked != http.StatusOK {
		t.Errorf("got %d on loopback, and %d beyond it with the token", open, locked)
	}
}

func TestTheTypeScriptClient(t *testing.T) {
	rig.Need(t, "node")
	if _, err := os.Stat("node_modules/@modelcontextprotocol/sdk"); err != nil {
		rig.Skip(t, "`npm ci` in test/client")
	}
	t.Setenv(client.ServerEnv, rig.StartGuard(t, rig.NewUpstream(t, ""), loopbackPolicy).Addr)
	t.Setenv(tokenEnv, token)
	addr, site := rig.FreeAddr(t), servePage(t, "text/html", "<h1>Hi</h1>")
	process := serveFetch(t, addr)
	want := "fetch(max_length,raw,start_index,url)\n" +
		"Status: 200 OK\nContents of " + site + "/:\n# Hi\n" +
		"error: Fetch blocked: ip_literal_blocked\n"
	for _, server := range []string{rig.Binary(t, "guardfetch"), "http://" + addr + "/mcp"} {
		if got := rig.Must(t, "node", "fetch.js", server, site, "http://127.0.0.2/"); got != want {
			t.Errorf("%s: got %s", server, got)
		}
	}
	process.Await(t, `"tool":"fetch","session_id":"`)
}
