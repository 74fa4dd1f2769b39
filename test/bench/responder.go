//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

// bareEnv makes this command the bare socket loop.
const bareEnv = "DNSGUARD_BENCH_BARE"

// A responder turns each query into its answer in place. It is the upstream, and also the bare loop.
type responder struct {
	fd    int
	ttl   uint32
	batch batch
}

func newResponder(addr netip.AddrPort) (*responder, error) {
	fd, err := listenUDP(addr)
	return &responder{fd: fd, ttl: 3600}, err
}

func serveBare() error {
	r, err := newResponder(serverAddr)
	for err == nil {
		r.step(unix.MSG_WAITFORONE)
	}
	return err
}

// step answers one batch and returns its size.
func (r *responder) step(flags uintptr) int {
	received, replies := r.batch.receive(r.fd, flags), 0
	for i := range received {
		if reply := r.answer(r.batch.packet(i)); reply != nil {
			r.batch.peers[replies] = r.batch.peers[i]
			r.batch.point(replies, reply)
			replies++
		}
	}
	r.batch.send(r.fd, replies)
	return received
}

// answer returns nil for silence. Names outside the zones, as in health checks, get an empty answer.
func (r *responder) answer(query []byte) []byte {
	if len(query) <= headerSize {
		return nil
	}
	nameEnd := headerSize + bytes.IndexByte(query[headerSize:], 0) + 1
	if nameEnd+4 > len(query) {
		return nil
	}
	qtype, hasOPT := binary.BigEndian.Uint16(query[nameEnd:]), query[11] > 0
	reply := query[:nameEnd+4]
	reply[2], reply[3] = reply[2]|0x80, 0x80 // QR; RA and NOERROR
	clear(reply[6:headerSize])
	if nameEnd > digitsEnd+1 && (qtype == dns.TypeA || qtype == dns.TypeAAAA) {
		host := 0
		for _, digit := range query[digitsAt:digitsEnd] {
			host = host*10 + int(digit-'0')
		}
		addr := addressOf(host, qtype)
		switch initial := query[digitsEnd+1] | 0x20; {
		case initial == silentZone[0]:
			return nil
		case initial == privateZone[0] && qtype == dns.TypeA:
			addr = netip.AddrFrom4([4]byte{10, 0, 0, 5})
		}
		reply[7] = 1
		reply = append(reply, 0xc0, headerSize, 0, byte(qtype), 0, dns.ClassINET)
		reply = append(binary.BigEndian.AppendUint32(reply, r.ttl), 0, byte(addr.BitLen()/8))
		reply, _ = addr.AppendBinary(reply)
	}
	if hasOPT {
		reply[11] = 1
		reply = append(reply, 0, 0, byte(dns.TypeOPT), 1232>>8, 1232&0xff, 0, 0, 0, 0, 0, 0)
	}
	return reply
}
