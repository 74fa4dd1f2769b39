package cache

import (
	"encoding/binary"
	"slices"

	"github.com/miekg/dns"
)

const (
	headerSize = 12
	fixedSize  = 10 // of a record: type, class, TTL and the length of its data
	// maxReply leaves room for an OPT record with an extended error.
	maxReply = dns.MaxMsgSize - 48
)

// Section is records in wire format. Those of an answer are compressed against
// its question, so they are valid only right behind that.
type Section []byte

// Record is one record of a Section.
type Record struct {
	Fixed []byte // type, class, TTL and the length of the data
	Whole []byte
}

// Type returns the record's type.
func (r Record) Type() uint16 { return binary.BigEndian.Uint16(r.Fixed) }

// SetTTL overwrites the record's TTL. It is for a copy of a Section.
func (r Record) SetTTL(ttl uint32) { binary.BigEndian.PutUint32(r.Fixed[4:], ttl) }

// All yields the records in order.
func (s Section) All(yield func(Record) bool) {
	for len(s) > 0 {
		const pointer = 0xc0
		at := 0
		for s[at] != 0 && s[at] < pointer {
			at += 1 + int(s[at])
		}
		if s[at] >= pointer {
			at++
		}
		fixed := s[at+1:][:fixedSize]
		end := at + 1 + fixedSize + int(binary.BigEndian.Uint16(fixed[8:]))
		if !yield(Record{Fixed: fixed, Whole: s[:end]}) {
			return
		}
		s = s[end:]
	}
}

// packAnswer packs the answer to a question for name: a CNAME chain, and the
// records at its end, which it changes. It returns nil if a record is malformed or no message can hold them.
func packAnswer(name string, chain []string, rrs []dns.RR) Section {
	owner := name
	all := make([]dns.RR, 0, len(chain)+len(rrs))
	for _, target := range chain {
		all = append(all, &dns.CNAME{Hdr: dns.RR_Header{Name: owner, Rrtype: dns.TypeCNAME, Class: dns.ClassINET}, Target: target + "."})
		owner = target + "."
	}
	for _, rr := range rrs {
		rr.Header().Name = owner
	}
	all = append(all, rrs...)
	size := headerSize + len(name) + 6
	for _, rr := range all {
		size += dns.Len(rr)
	}
	message, names := make([]byte, min(size, maxReply)), map[string]int{}
	start, err := dns.PackDomainName(name, message, headerSize, names, true)
	start += 4 // type and class
	end := start
	for _, rr := range all {
		if err != nil || end == len(message) {
			return nil
		}
		end, err = dns.PackRR(rr, message, end, names, true)
	}
	if err != nil {
		return nil
	}
	return slices.Clone(message[start:end])
}

// packSOA packs a record without compression. It returns nil if the record is malformed.
func packSOA(soa dns.SOA) Section {
	if soaCutShort(&soa) {
		return nil
	}
	packed := make(Section, dns.Len(&soa))
	end, err := dns.PackRR(&soa, packed, 0, nil, false)
	if err != nil {
		return nil
	}
	return packed[:end]
}
