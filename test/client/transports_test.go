package client_test

import (
	"bufio"
	"fmt"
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

func TestSessionsHaveALimit(t *testing.T) {
	addr := rig.FreeAddr(t)
	serveFetch(t, addr, "-server", rig.FreeAddr(t))
	for range 4096 {
		sendMCP(t, addr, "Connection: close")
	}
	for _, changes := range [][]string{nil, {"Mcp-Protocol-Version: 2026-07-28", "Mcp-Session-Id: made-up"}} {
		if got := sendMCP(t, addr, changes...); got != http.StatusServiceUnavailable {
			t.Errorf("%v: got %d", changes, got)
		}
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

func TestAnUnauthorisedCallerIsChallenged(t *testing.T) {
	t.Setenv(tokenEnv, token)
	addr := rig.FreeAddr(t)
	serveFetch(t, addr, "-server", rig.FreeAddr(t))
	for given, want := range map[string]string{"": `Bearer realm="guardfetch"`, "Bearer no": `Bearer realm="guardfetch", error="invalid_token"`} {
		req, _ := http.NewRequest(http.MethodPost, "http://"+addr+"/mcp", nil)
		req.Header.Set("Authorization", given)
		resp, err := new(http.Transport).RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		if got := resp.Header.Get("WWW-Authenticate"); resp.StatusCode != http.StatusUnauthorized || got != want {
			t.Errorf("%q: got %d, %q", given, resp.StatusCode, got)
		}
	}
}

func TestBadLinesOnStandardInput(t *testing.T) {
	const ping, pong = `{"jsonrpc":"2.0","id":7,"method":"ping"}`, `{"jsonrpc":"2.0","id":7,"result":{}}`
	const invalid = `"id":null,"error":{"code":-32600`
	for revision, batchReply := range map[string]string{"2025-06-18": invalid, "2025-03-26": "[" + pong + "]"} {
		cmd := exec.CommandContext(t.Context(), rig.Binary(t, "guardfetch"), "-server", rig.FreeAddr(t))
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		replies := bufio.NewReader(out)
		for _, row := range [][2]string{
			{"\ufeff" + strings.Replace(initialize, "2025-06-18", revision, 1) + " \r", revision},
			{"\n\nhello", `"id":null,"error":{"code":-32700`},
			{`{"jsonrpc":"2.0","id":2,`, `"code":-32700`},
			{ping + ping, `"code":-32700`},
			{`{"id":"a","method":"ping"}`, `"id":"a","error":{"code":-32600`},
			{`{"jsonrpc":"2.0","id":{},"method":"ping"}`, invalid},
			{"null", invalid},
			{"[]", invalid},
			{"[" + ping + "," + ping + "]", invalid},
			{"[" + ping + "]", batchReply},
			{strings.Repeat("a", 17<<20), "longer than"},
			{ping, pong},
		} {
			fmt.Fprintln(in, row[0])
			reply, _ := replies.ReadString('\n')
			wantAll(t, reply, row[1])
		}
		in.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("at the end of its input: %v", err)
		}
	}
}

func needNode(tb testing.TB) {
	rig.Need(tb, "node")
	if _, err := os.Stat("node_modules/@modelcontextprotocol/client"); err != nil {
		rig.Skip(tb, "`npm ci` in test/client")
	}
}

func TestTheTypeScriptClient(t *testing.T) {
	needNode(t)
	t.Setenv(client.ServerEnv, rig.StartGuard(t, rig.NewUpstream(t, ""), loopbackPolicy).Addr)
	open, locked := rig.FreeAddr(t), rig.FreeAddr(t)
	serveFetch(t, open)
	t.Setenv(tokenEnv, token)
	process := serveFetch(t, locked)
	site := servePage(t, "text/html", "<h1>Hi</h1>")
	gateway := gatewayBinary(t)
	for _, revision := range []string{"2026-07-28", "2025-11-25", "2025-03-26"} {
		for _, server := range []struct {
			name, blocked string
			command       []string
		}{
			{"guardfetch", "Fetch", []string{rig.Binary(t, "guardfetch")}},
			{"guardfetch", "Fetch", []string{"http://" + locked + "/mcp"}},
			{"gateway", "Request", []string{gateway, "-upstream", "http://" + open + "/mcp", "-tools", "fetch"}},
		} {
			want := server.name + " speaks " + revision + "\nfetch(full,max_length,raw,start_index,url)\n" +
				"Status: 200 OK\nContents of " + site + "/:\n# Hi\n" +
				"error: " + server.blocked + " blocked: ip_literal_blocked\n"
			args := append([]string{"fetch.js", revision, site + " http://127.0.0.2/"}, server.command...)
			if got := rig.Must(t, "node", args...); got != want {
				t.Errorf("%v: got %s", args, got)
			}
		}
	}
	process.Await(t, `"tool":"fetch","session_id":"`)
}
