package fence

import (
	"encoding/binary"
	"net/netip"
)

// parseAttempt reads who dialled what from the start of an IP packet (RFC 791, RFC 8200).
// It does not follow IPv6 extension headers, so a packet with one has no port.
func parseAttempt(packet []byte) (Attempt, bool) {
	var source, dest []byte
	var protocol transport
	var headerLen int
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		source, dest, protocol, headerLen = packet[12:16], packet[16:20], transport(packet[9]), 4*int(packet[0]&0x0f)
	case len(packet) >= 40 && packet[0]>>4 == 6:
		source, dest, protocol, headerLen = packet[8:24], packet[24:40], transport(packet[6]), 40
	default:
		return Attempt{}, false
	}
	var port uint16
	if (protocol == tcp || protocol == udp) && len(packet) >= headerLen+4 {
		port = binary.BigEndian.Uint16(packet[headerLen+2:])
	}
	from, _ := netip.AddrFromSlice(source)
	to, _ := netip.AddrFromSlice(dest)
	return Attempt{from, netip.AddrPortFrom(to, port), protocol == tcp}, true
}
