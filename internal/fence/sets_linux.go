package fence

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

const (
	// maxComment is what the kernel's 255 bytes for an element leave room for. A
	// longer note is left out, so its grant does not pass to the next guard.
	maxComment = 180
	// maxElementBytes bounds what one element adds to a transaction: its key three times, and a comment.
	maxElementBytes = 384
	// perMessage keeps a list of elements within the 64 KiB of a netlink attribute.
	perMessage = 128
	// ruleBytes bounds what the chains and their rules add to a transaction.
	ruleBytes = 64 << 10
	// openBytes bounds what the rule for one of Rules.Open adds.
	openBytes = 512
	// spanBytes bounds what one range of ports of a Span adds.
	spanBytes = 64
	// portField is the room that a port takes in a key, where each field fills whole 32-bit registers.
	portField = 4
)

// family is what differs between IPv4 and IPv6.
type family struct {
	grants, literals, proxied string // the names of its sets
	nfproto                   byte
	addrType                  nftables.SetDatatype
	source, dest              uint32 // offsets in the IP header
	headerLen                 uint32 // without options
	icmp                      transport
	unreachable               byte // the ICMP type
}

var (
	ipv4     = family{"grants4", "literals4", "proxied4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16, 20, unix.IPPROTO_ICMP, 3}
	ipv6     = family{"grants6", "literals6", "proxied6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24, 40, unix.IPPROTO_ICMPV6, 1}
	families = []family{ipv4, ipv6}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

// grantSet holds "address . first port . last port", with the note of its basis as a comment.
func (f family) grantSet() *nftables.Set {
	key := nftables.MustConcatSetType(f.addrType, nftables.TypeInetService, nftables.TypeInetService)
	return &nftables.Set{Table: table, ID: uint32(f.nfproto), Name: f.grants, KeyType: key, HasTimeout: true}
}

func (f family) literalSet() *nftables.Set { return f.spanSet(f.literals, 1) }
func (f family) proxiedSet() *nftables.Set { return f.spanSet(f.proxied, 2) }

// spanSet holds intervals of "address . port".
func (f family) spanSet(name string, number uint32) *nftables.Set {
	key := nftables.MustConcatSetType(f.addrType, nftables.TypeInetService)
	return &nftables.Set{Table: table, ID: number<<8 | uint32(f.nfproto), Name: name, KeyType: key, Interval: true, Concatenation: true}
}

func appendKey(b []byte, addr netip.Addr, ports ...uint16) []byte {
	b = append(b, addr.AsSlice()...)
	for _, port := range ports {
		b = append(binary.BigEndian.AppendUint16(b, port), 0, 0)
	}
	return b
}

func (f family) spanElements(spans []Span) (all []nftables.SetElement) {
	for _, l := range spans {
		if familyOf(l.First) != f {
			continue
		}
		for _, r := range l.Ports {
			all = append(all, nftables.SetElement{Key: appendKey(nil, l.First, r.First), KeyEnd: appendKey(nil, l.Last, r.Last)})
		}
	}
	return all
}

// bytes bounds the size of the transaction that sets the layout up.
func (l layout) bytes() int {
	n := ruleBytes + openBytes*len(l.Open)
	for _, span := range slices.Concat(l.Literals, l.Proxied) {
		n += spanBytes * len(span.Ports)
	}
	return n
}

// comment is the element's note for the next guard, or "" if that is too long.
func (e element) comment() string {
	if note := noteOf(e.basis); len(note) <= maxComment {
		return note
	}
	return ""
}

// grantElements returns the first content of grantSet.
func (f family) grantElements(elements []element) (all []nftables.SetElement) {
	for _, e := range elements {
		if familyOf(e.addr) == f {
			all = append(all, nftables.SetElement{Key: appendKey(nil, e.addr, e.ports.First, e.ports.Last), Timeout: e.timeout, Comment: e.comment()})
		}
	}
	return all
}

// addSet queues a new set and its content.
func (c *conn) addSet(set *nftables.Set, elements []nftables.SetElement) error {
	err := c.AddSet(set, nil)
	for some := range slices.Chunk(elements, perMessage) {
		err = errors.Join(err, c.SetAddElements(set, some))
	}
	return err
}
