package client_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/client"
	"github.com/dnsguard/dnsguard/test/rig"
)

const allowed = "verdict=allow addr=93.184.216.34"

// scripted returns a Guard whose server misbehaves in ways that the real one does not.
func scripted(tb testing.TB, timeout time.Duration, answer func(query *dns.Msg) *dns.Msg) (*client.Guard, *rig.Upstream) {
	tb.Helper()
	server := rig.NewUpstream(tb, "")
	server.SetScript(func(query, _ *dns.Msg, _ bool) *dns.Msg { return answer(query) })
	guard, err := client.New(client.Options{Server: server.Addr, Timeout: timeout, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		tb.Fatal(err)
	}
	return guard, server
}

func allowAll(query *dns.Msg) *dns.Msg { return txtReply(query, allowed) }

func TestOnlyAVerdictOnTheQuestionAllows(t *testing.T) {
	for name, spoil := range map[string]func(*dns.Msg){
		"an error code": func(m *dns.Msg) { m.Rcode = dns.RcodeRefused },
		"no record":     func(m *dns.Msg) { m.Answer = nil },
		"two records":   func(m *dns.Msg) { m.Answer = append(m.Answer, m.Answer[0]) },
		"class IN":      func(m *dns.Msg) { m.Answer[0].Header().Class = dns.ClassINET },
		"another name":  func(m *dns.Msg) { m.Answer[0].Header().Name = "other.example." },
		"other text":    func(m *dns.Msg) { m.Answer[0].(*dns.TXT).Txt = []string{"v=spf1"} },
		"a query":       func(m *dns.Msg) { m.Response = false },
	} {
		guard, _ := scripted(t, rig.Patience, func(query *dns.Msg) *dns.Msg {
			reply := allowAll(query)
			spoil(reply)
			return reply
		})
		if v, err := guard.CheckHost(t.Context(), "example.com"); v.Reason != client.GuardUnreachable || !errors.Is(err, client.ErrNotAGuard) {
			t.Errorf("%s: got %+v, %v", name, v, err)
		}
	}
}

func TestALostDatagramIsSentAgain(t *testing.T) {
	var queries atomic.Int32
	guard, _ := scripted(t, rig.Patience, func(query *dns.Msg) *dns.Msg {
		if queries.Add(1) == 1 {
			return nil
		}
		return allowAll(query)
	})
	if _, err := guard.CheckHost(t.Context(), "example.com"); err != nil {
		t.Error(err)
	}
}

func TestASilentGuardDenies(t *testing.T) {
	guard, _ := scripted(t, 50*time.Millisecond, func(*dns.Msg) *dns.Msg { return nil })
	if _, err := guard.CheckHost(t.Context(), "example.com"); err == nil || err.Error() != "guard_unreachable" {
		t.Errorf("got %v", err)
	}
	verdicts, _ := guard.NewScreen().JSON(t.Context(), manyHosts(client.MaxJSONHosts))
	if len(verdicts) != client.MaxJSONHosts {
		t.Fatalf("got %d verdicts", len(verdicts))
	}
	for _, v := range verdicts {
		if v.Reason != client.GuardUnreachable {
			t.Fatalf("got %+v", v)
		}
	}
}

func TestCancellingEndsTheWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	guard, _ := scripted(t, time.Hour, func(*dns.Msg) *dns.Msg {
		cancel()
		return nil
	})
	if v, err := guard.CheckHost(ctx, "example.com"); v.Allowed() || !errors.Is(err, context.Canceled) {
		t.Errorf("got %+v, %v", v, err)
	}
}

func TestServerAddress(t *testing.T) {
	for server, want := range map[string]string{
		"127.0.0.1": "127.0.0.1:53", "127.0.0.1:1053": "127.0.0.1:1053", "::1": "[::1]:53", "[::1]": "[::1]:53",
		"fe80::1%lo": "[fe80::1%lo]:53", "dnsguard": "dnsguard:53", "udp://127.0.0.1": "", "127.0.0.1:dns": "",
	} {
		got := ""
		if guard, err := client.New(client.Options{Server: server}); err == nil {
			got = guard.Server()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", server, got, want)
		}
	}
}
