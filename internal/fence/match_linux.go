package fence

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// rule is an nftables rule or a part of one. This file holds the parts.
type rule []expr.Any

const (
	// reg is the 128-bit register that matches use. It is also the first four of the 32-bit registers.
	reg = unix.NFT_REG_1

	loopbackIndex = 1 // in every network namespace

	// Offsets in the TCP and UDP headers.
	sourcePortAt, destPortAt, tcpFlagsAt = 0, 2, 13
	flagSYN, flagACK                     = 0x02, 0x10

	// From linux/netfilter/nf_conntrack_common.h and nf_conntrack_tuple_common.h.
	statusConfirmed, statusDNAT = 1 << 3, 1 << 5
	original, reply             = 0, 1
)

var (
	accept      = rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	discard     = rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	invalid     = rule{ct(expr.CtKeySTATE), mask(host32(expr.CtStateBitINVALID)), isNot(host32(0))}
	setDNSZone  = setCt(expr.CtKeyZONE, binary.NativeEndian.AppendUint16(nil, dnsZone))
	viaLoopback = rule{meta(expr.MetaKeyOIF), is(host32(loopbackIndex))}
	notOpening  = rule{transportField(reg, tcpFlagsAt, 1), mask([]byte{flagSYN | flagACK}), isNot([]byte{flagSYN})}
	established = rule{ct(expr.CtKeySTATE), mask(host32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)), isNot(host32(0))}
	firstPacket = rule{ct(expr.CtKeySTATUS), mask(host32(statusConfirmed)), is(host32(0))}
	redirected  = rule{ct(expr.CtKeySTATUS), mask(host32(statusDNAT)), isNot(host32(0))}
)

func goTo(chain string) rule { return rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func in(f family) rule        { return rule{meta(expr.MetaKeyNFPROTO), is([]byte{f.nfproto})} }
func over(t transport) rule   { return rule{meta(expr.MetaKeyL4PROTO), is([]byte{byte(t)})} }
func icmpType(kind byte) rule { return rule{transportField(reg, 0, 1), is([]byte{kind})} }

// No match on a user or group holds for a packet that the kernel made itself.
func notUser(uid uint32) rule  { return rule{meta(expr.MetaKeySKUID), isNot(host32(uid))} }
func notGroup(gid uint32) rule { return rule{meta(expr.MetaKeySKGID), isNot(host32(gid))} }

func fromGuard(e Exempt) rule {
	r := rule{meta(expr.MetaKeySKUID), is(host32(e.UID))}
	if e.GID != 0 {
		r = append(r, meta(expr.MetaKeySKGID), is(host32(e.GID)))
	}
	return r
}

func direction(d byte) rule       { return rule{ct(expr.CtKeyDIRECTION), is([]byte{d})} }
func notMarked(mark uint32) rule  { return rule{ct(expr.CtKeyMARK), isNot(host32(mark))} }
func setMark(mark uint32) rule    { return setCt(expr.CtKeyMARK, host32(mark)) }
func toPort(port uint16) rule     { return portIs(destPortAt, port) }
func toAddr(addr netip.Addr) rule { return addrIs(familyOf(addr).dest, addr) }
func to(dest netip.AddrPort) rule { return join(toAddr(dest.Addr()), toPort(dest.Port())) }

func from(source netip.AddrPort) rule {
	return join(addrIs(familyOf(source.Addr()).source, source.Addr()), portIs(sourcePortAt, source.Port()))
}

// unreachable matches the ICMP error which says that nothing listens at dest. It quotes the packet that failed.
func unreachable(dest netip.AddrPort) rule {
	const quoteAt = 8
	f := familyOf(dest.Addr())
	quotedAddr := rule{transportField(reg, quoteAt+f.dest, f.addrType.Bytes), is(dest.Addr().AsSlice())}
	return join(in(f), over(f.icmp), icmpType(f.unreachable), quotedAddr, portIs(quoteAt+f.headerLen+destPortAt, dest.Port()))
}

// granted matches if a grant holds the block of 1<<width ports around the port dialled.
func granted(f family, width int) rule {
	low := uint16(1<<width - 1)
	first, last := f.regAfterAddr(), f.regAfterAddr()+1
	r := join(in(f), rule{addrField(f, f.dest), transportField(first, destPortAt, 2)})
	if width > 0 {
		r = append(r, &expr.Bitwise{SourceRegister: first, DestRegister: first, Len: 2, Mask: net16(^low), Xor: net16(0)})
	}
	r = append(r, transportField(last, destPortAt, 2))
	if width > 0 {
		r = append(r, &expr.Bitwise{SourceRegister: last, DestRegister: last, Len: 2, Mask: net16(^low), Xor: net16(low)})
	}
	return append(r, &expr.Lookup{SourceRegister: reg, SetName: f.grants})
}

// toListener matches what goes to a listener of this namespace, whose address may be unspecified.
func toListener(listener netip.AddrPort) rule {
	if listener.Addr().IsUnspecified() {
		return join(viaLoopback, toPort(listener.Port()))
	}
	return to(listener)
}

func literal(f family) rule { return inSpans(f, f.literals) }
func proxied(f family) rule { return inSpans(f, f.proxied) }

func inSpans(f family, set string) rule {
	lookup := &expr.Lookup{SourceRegister: reg, SetName: set}
	return join(in(f), rule{addrField(f, f.dest), transportField(f.regAfterAddr(), destPortAt, 2), lookup})
}

func redirectTo(dest netip.AddrPort) rule {
	const portReg = unix.NFT_REG_2
	return rule{
		&expr.Immediate{Register: reg, Data: dest.Addr().AsSlice()},
		&expr.Immediate{Register: portReg, Data: net16(dest.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(dest.Addr()).nfproto), RegAddrMin: reg, RegProtoMin: portReg, Specified: true},
	}
}

// regAfterAddr is the 32-bit register that follows an address in reg.
func (f family) regAfterAddr() uint32 { return unix.NFT_REG32_00 + f.addrType.Bytes/4 }

func addrIs(offset uint32, addr netip.Addr) rule {
	f := familyOf(addr)
	return join(in(f), rule{addrField(f, offset), is(addr.AsSlice())})
}

func portIs(offset uint32, port uint16) rule {
	return rule{transportField(reg, offset, 2), is(net16(port))}
}

func setCt(key expr.CtKey, value []byte) rule {
	return rule{&expr.Immediate{Register: reg, Data: value}, &expr.Ct{Key: key, Register: reg, SourceRegister: true}}
}

func addrField(f family, offset uint32) expr.Any {
	return &expr.Payload{DestRegister: reg, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.addrType.Bytes}
}

func transportField(dest, offset, size uint32) expr.Any {
	return &expr.Payload{DestRegister: dest, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
}

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: reg, DestRegister: reg, Len: uint32(len(bits)), Mask: bits, Xor: make([]byte, len(bits))}
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: reg} }
func ct(key expr.CtKey) expr.Any     { return &expr.Ct{Key: key, Register: reg} }
func is(value []byte) expr.Any       { return &expr.Cmp{Op: expr.CmpOpEq, Register: reg, Data: value} }
func isNot(value []byte) expr.Any    { return &expr.Cmp{Op: expr.CmpOpNeq, Register: reg, Data: value} }
func host32(v uint32) []byte         { return binary.NativeEndian.AppendUint32(nil, v) }
func net16(v uint16) []byte          { return binary.BigEndian.AppendUint16(nil, v) }
