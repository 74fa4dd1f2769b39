//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"time"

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

	delay   time.Duration
	delayed []delayedReply
}

type delayedReply struct {
	due    time.Time
	peer   unix.RawSockaddrInet4
	packet []byte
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
		switch reply := r.answer(r.batch.packet(i)); {
		case reply == nil:
		case r.delay > 0:
			r.delayed = append(r.delayed, delayedReply{time.Now().Add(r.delay), r.batch.peers[i], bytes.Clone(reply)})
		default:
			r.batch.peers[replies] = r.batch.peers[i]
			r.batch.point(replies, reply)
			replies++
		}
	}
	for ; replies < batchSize && len(r.delayed) > 0 && time.Now().After(r.delayed[0].due); replies++ {
		r.batch.peers[replies] = r.delayed[0].peer
		r.batch.point(replies, r.delayed[0].packet)
		r.delayed = r.delayed[1:]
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
	if nameEnd > digitsEnd+1 {
		host := 0
		for _, digit := range query[digitsAt:digitsEnd] {
			host = host*10 + int(digit-'0')
		}
		addr := addressOf(host, qtype)
		switch initial := query[digitsEnd+1] | 0x20; {
		case initial == silentZone[0]:
			return nil
		case initial == missingZone[0]:
			reply[3] |= dns.RcodeNameError
			reply = r.appendSOA(reply)
		case initial == emptyZone[0]:
			reply = r.appendSOA(reply)
		case initial == privateZone[0] && qtype == dns.TypeA:
			reply = r.appendAnswer(reply, qtype, netip.AddrFrom4([4]byte{10, 0, 0, 5}))
		default:
			reply = r.appendAnswer(reply, qtype, addr)
		}
	}
	if hasOPT {
		reply[11] = 1
		reply = append(reply, 0, 0, byte(dns.TypeOPT), 1232>>8, 1232&0xff, 0, 0, 0, 0, 0, 0)
	}
	return reply
}

// around returns what stands before and after the host's address in a record, so that every type is checked alike.
func around(qtype uint16) (before, after string) {
	switch qtype {
	case dns.TypeTXT:
		return "\x28site-verification=0123456789abcdef01", ""
	case dns.TypeSRV: // as priority and weight
		return "", "\x01\xbb\x06server\x05bench\x07example\x00"
	case dns.TypeHTTPS: // 1 . alpn=h3,h2 key65280=ADDRESS
		return "\x00\x01\x00\x00\x01\x00\x06\x02h3\x02h2\xff\x00\x00\x04", ""
	default:
		return "", ""
	}
}

func (r *responder) appendAnswer(reply []byte, qtype uint16, addr netip.Addr) []byte {
	before, after := around(qtype)
	reply[7] = 1
	reply = r.appendHeader(reply, headerSize, qtype, len(before)+addr.BitLen()/8+len(after))
	reply, _ = addr.AppendBinary(append(reply, before...))
	return append(reply, after...)
}

func (r *responder) appendSOA(reply []byte) []byte {
	const zoneAt = byte(digitsEnd)
	reply[9] = 1
	reply = append(r.appendHeader(reply, zoneAt, dns.TypeSOA, 24), 0xc0, zoneAt, 0xc0, zoneAt)
	for _, field := range [...]uint32{1, 3600, 600, 86400, r.ttl} {
		reply = binary.BigEndian.AppendUint32(reply, field)
	}
	return reply
}

func (r *responder) appendHeader(reply []byte, nameAt byte, rrtype uint16, size int) []byte {
	reply = append(reply, 0xc0, nameAt, 0, byte(rrtype), 0, dns.ClassINET)
	return append(binary.BigEndian.AppendUint32(reply, r.ttl), 0, byte(size))
}
