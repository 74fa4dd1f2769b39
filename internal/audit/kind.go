package audit

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"net/netip"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// pair stands for a client and a host. Its top bits choose the shard.
type pair uint64

// kind stands for the decisions that may share a line. It has its pair's top bits.
//
// Both are hashes under secret seeds, so no client can aim at a collision. With
// a full table, one new kind in 10^13 is taken for another by chance.
type kind uint64

var (
	seed         = maphash.MakeSeed()
	saltA, saltB = rand.Uint64(), rand.Uint64()
)

func pairOf(client netip.Addr, host string) pair {
	return pair(mix(hashAddr(client), maphash.String(seed, host)))
}

// kindOf goes by client, agent, profile, host, port, protocol, verdict and reason. So
// that folding hides no evidence, a line without addresses never stands for a decision
// with some, and all but "allow" also go by their rule and their addresses.
func kindOf(a pair, d *verdict.Decision) kind {
	h := mix(uint64(a), uint64(d.Port)<<16|uint64(d.Outcome)<<8|uint64(min(len(d.Resolved), 1)))
	if d.Agent != "" || d.Profile != "" {
		h = mixText(mixText(h, d.Agent), d.Profile)
	}
	if d.Protocol != "" {
		h = mixText(h, string(d.Protocol))
	}
	if d.Outcome != verdict.Allow {
		h = mix(h, hashAddr(d.Address))
		set := uint64(d.Rule.Line)
		for _, addr := range d.Resolved {
			set += hashAddr(addr)
		}
		h = mixText(mixText(mix(h, set), string(d.Reason)), d.Rule.Pattern)
	}
	const below = 1<<shardShift - 1
	return kind(uint64(a)&^below | h&below)
}

func hashAddr(addr netip.Addr) uint64 {
	b := addr.As16()
	return mix(binary.BigEndian.Uint64(b[:8]), binary.BigEndian.Uint64(b[8:]))
}

func mixText(h uint64, s string) uint64 { return mix(h, maphash.String(seed, s)) }

// mix is the folded multiplication of wyhash.
func mix(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a^saltA, b^saltB)
	return hi ^ lo
}
