package fastpath

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"

	"github.com/miekg/dns"
)

const headerSize = 12

// serveMessage unpacks a query for the normal path. It turns odd and broken ones away as dns.Server does.
func serveMessage(h dns.Handler, w dns.ResponseWriter, packet []byte) {
	if len(packet) < headerSize {
		return
	}
	field := func(i int) uint16 { return binary.BigEndian.Uint16(packet[2*i:]) }
	action := dns.DefaultMsgAcceptFunc(dns.Header{Id: field(0), Bits: field(1), Qdcount: field(2), Ancount: field(3), Nscount: field(4), Arcount: field(5)})
	if action == dns.MsgIgnore {
		return
	}
	if action != dns.MsgAccept {
		packet = packet[:headerSize]
	}
	m := new(dns.Msg)
	if err := m.Unpack(packet); err == nil && action == dns.MsgAccept {
		h.ServeDNS(w, m)
		return
	}
	opcode := m.Opcode
	m.SetRcodeFormatError(m)
	if action == dns.MsgRejectNotImplemented {
		m.Opcode, m.Rcode = opcode, dns.RcodeNotImplemented
	}
	m.Zero, m.Answer, m.Ns, m.Extra = false, nil, nil, nil
	_ = w.WriteMsg(m) // A question that was read only in part may not pack.
}

// route is the two ends of a query's way.
type route interface {
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}

// writer keeps the normal path's reply, so that no plugin ever waits for a client to read.
type writer struct {
	route
	reply []byte
}

var errTooLarge = errors.New("the reply is too large")

func (w *writer) WriteMsg(m *dns.Msg) error {
	packed, err := m.PackBuffer(w.reply[:cap(w.reply)])
	if err == nil {
		_, err = w.Write(packed)
	}
	return err
}

func (w *writer) Write(packed []byte) (int, error) {
	if len(packed) > dns.MaxMsgSize {
		return 0, errTooLarge
	}
	w.reply = append(w.reply[:0], packed...)
	return len(packed), nil
}

// ConnectionState implements dns.ConnectionStater.
func (w *writer) ConnectionState() *tls.ConnectionState {
	if conn, ok := w.route.(*tls.Conn); ok {
		state := conn.ConnectionState()
		return &state
	}
	return nil
}

func (w *writer) Close() error        { return nil }
func (w *writer) TsigStatus() error   { return dns.ErrSecret } // No signature is checked, so none counts.
func (w *writer) TsigTimersOnly(bool) {}
func (w *writer) Hijack()             {}
