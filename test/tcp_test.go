package test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/quota"
	"github.com/dnsguard/dnsguard/test/rig"
)

// withAndWithoutFastPath runs a test of the guard's own TCP listener, which serves in both cases.
func withAndWithoutFastPath(t *testing.T, plugins string, test func(t *testing.T, g *rig.Guard)) {
	if runtime.GOOS != "linux" {
		rig.Skip(t, "Linux")
	}
	for name, ahead := range map[string]string{"fast": "", "acl": "acl\n"} {
		t.Run(name, func(t *testing.T) {
			test(t, rig.StartGuard(t, rig.NewUpstream(t, pathRecords), ahead+plugins+"\nguard"))
		})
	}
}

func dialFrom(t *testing.T, client string, g *rig.Guard) *dns.Conn {
	t.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(client)}}).Dial("tcp", g.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	return &dns.Conn{Conn: conn}
}

// askOn returns the reply to an A query, or nil if the guard has hung up.
func askOn(t *testing.T, conn *dns.Conn) *dns.Msg {
	t.Helper()
	_ = conn.WriteMsg(rig.Query("a.any.test", dns.TypeA))
	reply, err := conn.ReadMsg()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	return reply
}

func framed(query *dns.Msg) []byte {
	packet, _ := query.Pack()
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...)
}

func wantHangUp(t *testing.T, conn *dns.Conn, why string) {
	t.Helper()
	if n, err := io.Copy(io.Discard, conn.Conn); n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%s: got %d bytes and %v, want the connection closed", why, n, err)
	}
}

func TestPipelinedQueriesAreAllAnswered(t *testing.T) {
	withAndWithoutFastPath(t, "", func(t *testing.T, g *rig.Guard) {
		random, conn := rand.New(rand.NewPCG(1, 2)), dialFrom(t, "127.0.0.1", g)
		kinds := []struct {
			name    string
			qtype   uint16
			answers int
		}{{"held.any.test", dns.TypeA, 1}, {"", dns.TypeA, 1}, {"a.any.test", dns.TypeTXT, 1}, {"big.test", dns.TypeA, 40}, {"private.test", dns.TypeA, 0}}
		var sent []byte
		var want []int
		for id := range 1000 {
			kind := kinds[random.IntN(len(kinds))]
			if kind.name == "" {
				kind.name = fmt.Sprintf("n%d.any.test", id)
			}
			query := new(dns.Msg).SetQuestion(dns.Fqdn(kind.name), kind.qtype)
			query.Id = uint16(id)
			sent, want = append(sent, framed(query)...), append(want, kind.answers)
		}
		go func() {
			for len(sent) > 0 {
				n := min(len(sent), 1+random.IntN(100))
				_, _ = conn.Conn.Write(sent[:n])
				sent = sent[n:]
			}
			_ = conn.Conn.(*net.TCPConn).CloseWrite()
		}()
		for i := range want {
			reply, err := conn.ReadMsg()
			if err != nil || len(reply.Answer) != want[reply.Id] {
				t.Fatalf("reply %d: %v, %v", i, reply, err)
			}
			want[reply.Id] = -1 // A second reply to this query would fail.
		}
		wantHangUp(t, conn, "after the last query")
	})
}

func TestOneClientGetsHalfTheConnections(t *testing.T) {
	withAndWithoutFastPath(t, "timeouts {\nidle 10m\n}", func(t *testing.T, g *rig.Guard) {
		if quota.WithinFileLimit(4096) < 4096 {
			rig.Skip(t, "a limit of 16,385 open files")
		}
		for i := range 2048 {
			if askOn(t, dialFrom(t, "127.0.0.2", g)) == nil {
				t.Fatalf("connection %d was closed", i+1)
			}
		}
		if askOn(t, dialFrom(t, "127.0.0.2", g)) != nil {
			t.Error("connection 2049 was served")
		}
		if askOn(t, dialFrom(t, "127.0.0.3", g)) == nil {
			t.Error("another client was not served")
		}
	})
}

func TestOneClientCannotUseUpTheOpenFiles(t *testing.T) {
	if runtime.GOOS != "linux" {
		rig.Skip(t, "Linux")
	}
	upstream := rig.NewUpstream(t, anyHost)
	upstream.SetScript(func(query, reply *dns.Msg, _ bool) *dns.Msg {
		if strings.HasPrefix(query.Question[0].Name, "silent") {
			return nil
		}
		return reply
	})
	g := &rig.Guard{Addr: rig.FreeAddr(t), Dir: t.TempDir(), Upstream: upstream.Addr}
	corefile := g.Block("timeouts {\nread 10m\n}\nguard {\ntimeout 1m\n}")
	g.Start(t, corefile, "sh", "-c", `ulimit -n 256 && exec "$@"`, "sh")

	for range 300 {
		dialFrom(t, "127.0.0.2", g)
	}
	flood, err := (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP("127.0.0.2")}}).Dial("udp", g.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer flood.Close()
	asker := &dns.Conn{Conn: flood}
	for i := range 150 {
		_ = asker.WriteMsg(rig.Query(fmt.Sprintf("silent%d.any.test", i), dns.TypeA))
	}
	_ = asker.SetDeadline(time.Now().Add(rig.Patience))
	if reply, err := asker.ReadMsg(); err != nil || reasonOf(reply) != "overloaded" {
		t.Fatalf("the flood got %v, %v", reply, err)
	}
	if reply := askOn(t, dialFrom(t, "127.0.0.3", g)); reply == nil || len(reply.Answer) != 1 {
		t.Errorf("another client got %v", reply)
	}
	if strings.Contains(g.Output(), "too many open files") {
		t.Error("the guard ran out of files")
	}
}

func TestClosedConnectionsFreeTheirPlaces(t *testing.T) {
	withAndWithoutFastPath(t, "", func(t *testing.T, g *rig.Guard) {
		for i := range 2100 {
			conn := dialFrom(t, "127.0.0.4", g)
			if askOn(t, conn) == nil {
				t.Fatalf("connection %d was closed", i+1)
			}
			_ = conn.Close()
		}
	})
}

func TestLongestTCPQuery(t *testing.T) {
	withAndWithoutFastPath(t, "timeouts {\nread 10m\nidle 10m\n}", func(t *testing.T, g *rig.Guard) {
		conn, query := dialFrom(t, "127.0.0.1", g), rig.Query("a.any.test", dns.TypeA)
		query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, 4096-query.Len()-4)}}
		_, _ = conn.Conn.Write(framed(query))
		if reply, err := conn.ReadMsg(); err != nil || len(reply.Answer) != 1 {
			t.Fatalf("4,096 bytes: %v, %v", reply, err)
		}
		_, _ = conn.Conn.Write(binary.BigEndian.AppendUint16(nil, 4097))
		wantHangUp(t, conn, "4,097 bytes announced")
	})
}

func TestTCPFollowsTheTimeoutsPlugin(t *testing.T) {
	withAndWithoutFastPath(t, "timeouts {\nread 1s\nidle 10m\nwrite 1s\n}", func(t *testing.T, g *rig.Guard) {
		silent, deaf := dialFrom(t, "127.0.0.1", g), dialFrom(t, "127.0.0.1", g)
		for query := framed(rig.Query("big.test", dns.TypeA)); ; {
			if _, err := deaf.Conn.Write(query); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal("an asker who reads no reply keeps its connection")
			} else if err != nil {
				break
			}
		}
		wantHangUp(t, silent, "no first query")
	})
	withAndWithoutFastPath(t, "timeouts {\nread 10m\nidle 1s\n}", func(t *testing.T, g *rig.Guard) {
		conn := dialFrom(t, "127.0.0.1", g)
		askOn(t, conn)
		wantHangUp(t, conn, "no second query")
	})
	withAndWithoutFastPath(t, "timeouts {\nread 10m\nidle 10m\nmaxtcpqueries 3\n}", func(t *testing.T, g *rig.Guard) {
		conn := dialFrom(t, "127.0.0.1", g)
		for i := range 3 {
			if askOn(t, conn) == nil {
				t.Fatalf("query %d got no reply", i+1)
			}
		}
		wantHangUp(t, conn, "after maxtcpqueries")
	})
}

func TestConnectionOutlivesReloadsAndMeetsEachPolicy(t *testing.T) {
	const patient = "timeouts {\nread 10m\nidle 10m\n}\n"
	withAndWithoutFastPath(t, patient, func(t *testing.T, g *rig.Guard) {
		conn := dialFrom(t, "127.0.0.1", g)
		for _, step := range []struct {
			plugins string
			rcode   int
		}{
			{"guard", dns.RcodeSuccess},
			{"guard {\ndeny any.test\n}", dns.RcodeNameError},
			{"acl {\nblock\n}\nguard", dns.RcodeRefused},
			{"guard", dns.RcodeSuccess},
		} {
			g.Reload(t, g.Block(patient+step.plugins))
			if reply := askOn(t, conn); reply == nil || reply.Rcode != step.rcode {
				t.Fatalf("%s: got %v", step.plugins, reply)
			}
		}
		g.Reload(t, g.Block(patient))
		if askOn(t, conn) == nil {
			t.Error("the connection ended with the guard")
		}
	})
}
