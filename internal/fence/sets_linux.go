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
	// literalBytes bounds what one range of ports of a Literal adds.
	literalBytes = 64
	// portField is the room that a port takes in a key, where each field fills whole 32-bit registers.
	portField = 4
)

// family is what differs between IPv4 and IPv6.
type family struct {
	suffix       string
	nfproto      byte
	addrType     nftables.SetDatatype
	source, dest uint32 // offsets in the IP header
	headerLen    uint32 // without options
	icmp         transport
	unreachable  byte // the ICMP type
}

var (
	ipv4     = family{"4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16, 20, unix.IPPROTO_ICMP, 3}
	ipv6     = family{"6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24, 40, unix.IPPROTO_ICMPV6, 1}
	families = []family{ipv4, ipv6}
)

func familyOf(addr netip.Addr) family {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

// grantSet holds "address . first port . last port", with the note of its Basis as a comment.
func (f family) grantSet() *nftables.Set {
	key := nftables.MustConcatSetType(f.addrType, nftables.TypeInetService, nftables.TypeInetService)
	return &nftables.Set{Table: table, ID: uint32(f.nfproto), Name: "grants" + f.suffix, KeyType: key, HasTimeout: true}
}

// literalSet holds intervals of "address . port".
func (f family) literalSet() *nftables.Set {
	key := nftables.MustConcatSetType(f.addrType, nftables.TypeInetService)
	return &nftables.Set{Table: table, ID: uint32(f.nfproto) << 8, Name: "literals" + f.suffix, KeyType: key, Interval: true, Concatenation: true}
}

func key(addr netip.Addr, ports ...uint16) []byte {
	b := addr.AsSlice()
	for _, port := range ports {
		b = append(binary.BigEndian.AppendUint16(b, port), 0, 0)
	}
	return b
}

func (f family) literals(literals []Literal) (all []nftables.SetElement) {
	for _, l := range literals {
		if familyOf(l.First) != f {
			continue
		}
		for _, r := range l.Ports {
			all = append(all, nftables.SetElement{Key: key(l.First, r.First), KeyEnd: key(l.Last, r.Last)})
		}
	}
	return all
}

// bytes bounds the size of the transaction that sets the layout up.
func (l layout) bytes() int {
	n := ruleBytes
	for _, literal := range l.Literals {
		n += literalBytes * len(literal.Ports)
	}
	return n
}

// queueElements adds the elements' steps to c's transaction. Adding an element
// that exists leaves its timeout alone, and deleting one that has ended is an
// error. So whatever may exist is added, deleted, and added again if it is to stay.
func queueElements(c *conn, elements []element) error {
	for _, f := range families {
		var stale, fresh []nftables.SetElement
		for _, e := range elements {
			if familyOf(e.addr).nfproto != f.nfproto {
				continue
			}
			k := key(e.addr, e.ports.First, e.ports.Last)
			if e.step != add {
				stale = append(stale, nftables.SetElement{Key: k})
			}
			if e.step != drop {
				raw := nftables.SetElement{Key: k, Timeout: e.timeout}
				if note := e.basis.note(); len(note) <= maxComment {
					raw.Comment = note
				}
				fresh = append(fresh, raw)
			}
		}
		if len(stale)+len(fresh) == 0 {
			continue
		}
		set := f.grantSet()
		err := errors.Join(inMessages(c.SetAddElements, set, stale), inMessages(c.SetDeleteElements, set, stale), inMessages(c.SetAddElements, set, fresh))
		if err != nil {
			return err
		}
	}
	return nil
}

func inMessages(queue func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, elements []nftables.SetElement) error {
	for some := range slices.Chunk(elements, perMessage) {
		if err := queue(set, some); err != nil {
			return err
		}
	}
	return nil
}
