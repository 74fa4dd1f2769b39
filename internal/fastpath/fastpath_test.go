package fastpath

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/test/rig"
)

// script is a Handler whose step follows from a query's first label, and whose replies say who made them.
type script struct {
	*Handler
	release chan struct{} // ends the wait of "slow"
	lost    map[Loss]*atomic.Int64
}

func newScript(name string) *script {
	s := &script{release: make(chan struct{}), lost: map[Loss]*atomic.Int64{Busy: {}, SendFailed: {}, Unanswered: {}}}
	s.Handler = &Handler{
		Timeouts: Timeouts{First: time.Minute, Idle: time.Minute, Write: time.Minute},
		Lost:     func(why Loss) { s.lost[why].Add(1) },
		Normal: dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) {
			_ = w.WriteMsg(replyTo(r, name+" normal "+w.RemoteAddr().Network()))
		}),
		Fast: func(p *Packet) Step {
			var query dns.Msg
			if query.Unpack(p.Query) != nil || len(query.Question) != 1 || query.Response || query.Opcode != dns.OpcodeQuery {
				return Pass
			}
			label, _, _ := strings.Cut(query.Question[0].Name, ".")
			switch {
			case label == "pass":
				return Pass
			case label == "drop":
				return Drop
			case label != "fast" && !p.MayWait:
				return Wait
			case label == "slow":
				<-s.release
			}
			reply := replyTo(&query, name+" "+label)
			for label == "huge" && len(reply.Answer) < 200 {
				reply.Answer = append(reply.Answer, replyTo(&query, strings.Repeat("x", 255)).Answer...)
			}
			packed, _ := reply.Pack()
			p.Reply = append(p.Reply, packed...)
			return Send
		},
	}
	return s
}

func replyTo(query *dns.Msg, text string) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	reply.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{text}}}
	return reply
}

func serve(t *testing.T, h *Handler) *Listener {
	t.Helper()
	l, err := Listen(rig.FreeAddr(t), false)
	if err != nil {
		t.Fatal(err)
	}
	l.Use(h)
	t.Cleanup(func() { l.Close(time.Second) })
	return l
}

func dial(t *testing.T, network, addr string) *dns.Conn {
	t.Helper()
	conn, err := dns.Dial(network, addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	return conn
}

func send(conn *dns.Conn, labels ...string) {
	for _, label := range labels {
		_ = conn.WriteMsg(rig.Query(label+".test", dns.TypeTXT))
	}
}

func want(t *testing.T, conn *dns.Conn, text string) {
	t.Helper()
	reply, err := conn.ReadMsg()
	if err != nil || len(reply.Answer) == 0 || reply.Answer[0].(*dns.TXT).Txt[0] != text {
		t.Fatalf("got %v, %v; want %q", reply, err, text)
	}
}

func overBoth(t *testing.T, test func(t *testing.T, network string)) {
	t.Run("tcp", func(t *testing.T) { test(t, "tcp") })
	t.Run("udp", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			rig.Skip(t, "Linux")
		}
		test(t, "udp")
	})
}

func TestEachStepLeadsWhereItSays(t *testing.T) {
	overBoth(t, func(t *testing.T, network string) {
		s := newScript("a")
		conn := dial(t, network, serve(t, s.Handler).Addr().String())
		for _, c := range [][2]string{{"fast", "a fast"}, {"wait", "a wait"}, {"pass", "a normal " + network}} {
			send(conn, "drop", c[0])
			want(t, conn, c[1])
		}
		if n := s.lost[Unanswered].Load(); n != 3 {
			t.Errorf("%d drops were counted", n)
		}
	})
}

func TestSlowQueriesHoldUpNoOtherAndFinishWithTheirOldHandler(t *testing.T) {
	overBoth(t, func(t *testing.T, network string) {
		old := newScript("old")
		l := serve(t, old.Handler)
		conn := dial(t, network, l.Addr().String())
		send(conn, "slow", "slow", "slow", "slow", "slow", "slow", "fast")
		want(t, conn, "old fast")
		rig.Eventually(t, "the slow queries", func() bool { return old.busy.Load() == 6 })
		l.Use(newScript("new").Handler)
		send(conn, "wait")
		want(t, conn, "new wait")
		l.Stop()
		close(old.release)
		for range 6 {
			want(t, conn, "old slow")
		}
		rig.Eventually(t, "the old handler to be free", func() bool { return !old.Busy() })
	})
}

func TestLongPaddedQueryIsReadWhole(t *testing.T) {
	overBoth(t, func(t *testing.T, network string) {
		conn := dial(t, network, serve(t, newScript("a").Handler).Addr().String())
		for _, size := range []int{600, maxQuery} {
			query := rig.Query("wait.test", dns.TypeTXT)
			query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: make([]byte, size-query.Len()-4)}}
			_ = conn.WriteMsg(query)
			want(t, conn, "a wait")
		}
	})
}

func TestUnreadRepliesAreBoundedInBytes(t *testing.T) {
	s := newScript("a")
	addr := serve(t, s.Handler).Addr().String()
	for range 8 { // Together they ask for 27 MB.
		send(dial(t, "tcp", addr), strings.Fields(strings.Repeat("huge ", maxPipelined))...)
		rig.Eventually(t, "the replies", func() bool { return !s.Busy() })
	}
	rig.Eventually(t, "a connection to be cut", func() bool {
		send(dial(t, "tcp", addr), strings.Fields(strings.Repeat("huge ", maxPipelined))...)
		return s.lost[Busy].Load() > 0
	})
	conn := dial(t, "tcp", addr)
	send(conn, "fast")
	want(t, conn, "a fast")
}

func TestClosedListenerEndsItsIdleConnections(t *testing.T) {
	l := serve(t, newScript("a").Handler)
	conn := dial(t, "tcp", l.Addr().String())
	send(conn, "fast")
	want(t, conn, "a fast")
	l.Close(rig.Patience)
	if _, err := conn.ReadMsg(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

// FuzzOddPacketsMeetWhatTheLibraryDoes compares serveMessage with dns.Server, which CoreDNS uses.
func FuzzOddPacketsMeetWhatTheLibraryDoes(f *testing.F) {
	good, _ := rig.Query("a.test", dns.TypeA).Pack()
	for i := range good {
		f.Add(good[:i])
		for _, b := range []byte{0, 2, 0x28, 0x80, 0xff} {
			f.Add(append(append(bytes.Clone(good[:i]), b), good[i+1:]...))
		}
	}
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, r *dns.Msg) { _ = w.WriteMsg(replyTo(r, "served")) })
	packets, streams := rig.Listen(f)
	_ = packets.Close()
	f.Cleanup(func() { _ = streams.Close() })
	go func() { _ = (&dns.Server{Listener: streams, Handler: handler, MaxTCPQueries: 1}).ActivateAndServe() }()
	f.Fuzz(func(t *testing.T, packet []byte) {
		packet = packet[:min(len(packet), maxQuery)]
		conn := dial(t, "tcp", streams.Addr().String()).Conn.(*net.TCPConn)
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...))
		library, _ := io.ReadAll(conn)
		ours := new(writer)
		serveMessage(handler, ours, packet)
		if !bytes.Equal(ours.reply, library[min(len(library), lengthSize):]) {
			t.Errorf("%q:\nours    %q\nlibrary %q", packet, ours.reply, library)
		}
	})
}
