package fence

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// maxInherited bounds the elements that are read from each set of an earlier guard's
// table. The kernel walks a set from the start for each message of a dump, so a
// full one takes many seconds; and a guard that ran out of memory must not do so again at start.
const maxInherited = 50_000

// dumpBytes is the largest message of a dump. The kernel sizes them by the reader's buffer.
const dumpBytes = 32 << 10

func (k *nftKernel) elements() (all []element) {
	for _, f := range families {
		var l redialConn // of its own, since a dump that is cut short leaves replies behind
		_ = l.use(func(c *conn) error {
			found, err := f.dump(c)
			all = append(all, found...)
			return err
		})
		l.close()
	}
	return all
}

// dump reads grantSet. Package nftables can read a set only whole.
func (f family) dump(c *conn) (found []element, err error) {
	names := netlink.NewAttributeEncoder()
	names.String(unix.NFTA_SET_ELEM_LIST_TABLE, table.Name)
	names.String(unix.NFTA_SET_ELEM_LIST_SET, f.grants)
	request, err := names.Encode()
	if err != nil {
		return nil, err
	}
	if _, err := c.socket.Send(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETSETELEM, Flags: netlink.Request | netlink.Dump},
		Data:   slices.Concat([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, request),
	}); err != nil {
		return nil, err
	}
	for buffer, seen := make([]byte, dumpBytes), 0; seen < maxInherited; {
		messages, err := c.receiveInto(buffer)
		if err != nil {
			return found, err
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				return found, nil
			}
			for _, raw := range attributes(attribute(m.Data[nfHeaderLen:], unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
				if e, ok := f.decode(raw); ok && seen < maxInherited {
					found = append(found, e)
				}
				seen++
			}
		}
	}
	return found, nil
}

// receiveInto reads one datagram, where netlink.Conn.Receive would read on to the end of a dump.
func (c *conn) receiveInto(buffer []byte) ([]syscall.NetlinkMessage, error) {
	var n int
	var readErr error
	err := c.raw.Read(func(fd uintptr) bool {
		n, readErr = unix.Read(int(fd), buffer)
		return !errors.Is(readErr, unix.EAGAIN)
	})
	if err := errors.Join(err, readErr); err != nil {
		return nil, err
	}
	return syscall.ParseNetlinkMessage(buffer[:n])
}

// decode reads an element of grantSet, and reports whether a guard could have written it.
func (f family) decode(raw []byte) (element, bool) {
	key := attribute(attribute(raw, unix.NFTA_SET_ELEM_KEY), unix.NFTA_DATA_VALUE)
	expires, size := attribute(raw, unix.NFTA_SET_ELEM_EXPIRATION), int(f.addrType.Bytes)
	if len(key) != size+2*portField || len(expires) != 8 {
		return element{}, false
	}
	addr, _ := netip.AddrFromSlice(key[:size])
	ports := verdict.PortRange{First: binary.BigEndian.Uint16(key[size:]), Last: binary.BigEndian.Uint16(key[size+portField:])}
	note, _ := userdata.GetString(attribute(raw, unix.NFTA_SET_ELEM_USERDATA), userdata.NFTNL_UDATA_SET_ELEM_COMMENT)
	basis, ok := parseNote(note, addr)
	timeout := time.Duration(binary.BigEndian.Uint64(expires)) * time.Millisecond
	return element{addr: addr, ports: ports, basis: basis, timeout: timeout}, ok && max(ports.First, 1) <= ports.Last
}
