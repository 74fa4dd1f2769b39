package fence

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

// The reply to a new host waits for a write, so this file lays the transaction out
// itself. Package nftables is slower: it builds each attribute in a
// buffer of its own, and has every message acknowledged.

// commit carries out the elements' steps in one transaction. Adding an element
// that exists leaves its timeout alone, and deleting one that has ended is an
// error. So whatever may exist is added, deleted, and added again if it is to stay.
func (c *conn) commit(elements []element) error {
	t := make(transaction, 0, (1+len(elements))*maxElementBytes)
	t.mark(unix.NFNL_MSG_BATCH_BEGIN)
	for _, f := range families {
		for some := range slices.Chunk(elements, perMessage) {
			t.list(unix.NFT_MSG_NEWSETELEM, f, some, t.key, renew, dropExpiring)
			t.list(unix.NFT_MSG_DELSETELEM, f, some, t.key, renew, dropExpiring, drop)
			t.list(unix.NFT_MSG_NEWSETELEM, f, some, t.grant, add, renew)
		}
	}
	t.mark(unix.NFNL_MSG_BATCH_END)

	// The kernel does the work within the write, and replies only if it failed.
	var err error
	controlErr := c.raw.Control(func(fd uintptr) {
		if _, err = unix.Write(int(fd), t); err == nil {
			err = pendingError(int(fd))
		}
	})
	return errors.Join(controlErr, err)
}

func pendingError(fd int) error {
	var reply [unix.NLMSG_HDRLEN + 4]byte
	switch _, err := unix.Read(fd, reply[:]); {
	case errors.Is(err, unix.EAGAIN):
		return nil
	case err != nil:
		return err
	default:
		return unix.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])))
	}
}

// transaction is a batch of netlink messages.
type transaction []byte

// mark begins or ends the batch.
func (t *transaction) mark(kind uint16) {
	t.message(kind, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES, func() {})
}

// list appends a message on the elements of f that have one of steps, if there are any.
func (t *transaction) list(kind uint16, f family, elements []element, write func(element), steps ...step) {
	wanted := func(e element) bool { return slices.Contains(steps, e.step) && familyOf(e.addr).nfproto == f.nfproto }
	if !slices.ContainsFunc(elements, wanted) {
		return
	}
	t.message(unix.NFNL_SUBSYS_NFTABLES<<8|kind, byte(table.Family), 0, func() {
		t.text(unix.NFTA_SET_ELEM_LIST_TABLE, table.Name)
		t.text(unix.NFTA_SET_ELEM_LIST_SET, f.grants)
		t.nest(unix.NFTA_SET_ELEM_LIST_ELEMENTS, func() {
			for _, e := range elements {
				if wanted(e) {
					t.nest(unix.NFTA_LIST_ELEM, func() { write(e) })
				}
			}
		})
	})
}

func (t *transaction) key(e element) {
	t.nest(unix.NFTA_SET_ELEM_KEY, func() {
		t.attribute(unix.NFTA_DATA_VALUE, func() { *t = appendKey(*t, e.addr, e.ports.First, e.ports.Last) })
	})
}

func (t *transaction) grant(e element) {
	t.key(e)
	t.attribute(unix.NFTA_SET_ELEM_TIMEOUT, func() { *t = binary.BigEndian.AppendUint64(*t, uint64(e.timeout.Milliseconds())) })
	if comment := e.comment(); comment != "" {
		t.attribute(unix.NFTA_SET_ELEM_USERDATA, func() { *t = userdata.AppendString(*t, userdata.NFTNL_UDATA_SET_ELEM_COMMENT, comment) })
	}
}

func (t *transaction) message(kind uint16, family byte, resource uint16, body func()) {
	start := len(*t)
	*t = append(*t, make([]byte, unix.NLMSG_HDRLEN)...)
	*t = binary.BigEndian.AppendUint16(append(*t, family, unix.NFNETLINK_V0), resource)
	body()
	header := (*t)[start:]
	binary.NativeEndian.PutUint32(header, uint32(len(header)))
	binary.NativeEndian.PutUint16(header[4:], kind)
	binary.NativeEndian.PutUint16(header[6:], unix.NLM_F_REQUEST)
}

func (t *transaction) attribute(kind uint16, value func()) {
	start := len(*t)
	*t = append(*t, make([]byte, unix.NLA_HDRLEN)...)
	value()
	header := (*t)[start:]
	binary.NativeEndian.PutUint16(header, uint16(len(header)))
	binary.NativeEndian.PutUint16(header[2:], kind)
	*t = append(*t, make([]byte, -len(header)&(unix.NLA_ALIGNTO-1))...)
}

func (t *transaction) nest(kind uint16, value func()) { t.attribute(kind|unix.NLA_F_NESTED, value) }

func (t *transaction) text(kind uint16, s string) {
	t.attribute(kind, func() { *t = append(append(*t, s...), 0) })
}
