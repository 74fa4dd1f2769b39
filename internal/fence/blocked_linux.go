package fence

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// logGroup is the fence's NFLOG group: "dn". One socket at a time can listen
	// to a group, which also keeps a second guard from fighting over the table.
	logGroup = 0x646e

	// The rate at which blocked connections are reported one by one. It is above
	// what programs that retry come to, and keeps a port scan from flooding the audit log.
	reportsPerSecond = 100
	reportBurst      = 500
	// countEvery is how often the count of the others is fetched.
	countEvery = time.Second

	// headerBytes is enough of a packet for its IP header, with options, and the ports.
	headerBytes = 64
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logPacket = unix.NFNL_SUBSYS_ULOG << 8
	logConfig = unix.NFNL_SUBSYS_ULOG<<8 | 1

	configCommand, commandBind, commandUnbind = 1, 1, 2
	configMode, modeCopyPacket                = 2, 2
	configThreshold                           = 5
	configFlags, flagSequence                 = 6, 1

	packetPayload, packetSequence = 9, 12
)

func unseenCounter() *nftables.CounterObj { return &nftables.CounterObj{Table: table, Name: "unseen"} }

// blockedLog tells an Observer of the connections that the table rejects.
type blockedLog struct {
	subscription
	observer Observer
	next     uint32      // the sequence number that the next report should have
	heard    atomic.Bool // a report has come since the last count

	unbound chan struct{} // gets a value once the reports ahead of unbind have been read

	conn    redialConn
	stop    chan struct{}
	counter sync.WaitGroup
}

func listenForBlocked(observer Observer) (*blockedLog, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, explain(err)
	}
	if err := errors.Join(socket.SetReadBuffer(wantBuffer), bindLogGroup(socket)); err != nil {
		_ = socket.Close()
		if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) { // the caller has seen that NET_ADMIN is there
			return nil, ErrHeld
		}
		return nil, explain(err)
	}
	b := &blockedLog{subscription: subscription{socket: socket}, observer: observer, unbound: make(chan struct{}, 1), stop: make(chan struct{})}
	b.read(func(reports []netlink.Message, _ error) {
		for _, report := range reports {
			if b.report(report); isAcknowledgement(report) {
				b.unbound <- struct{}{}
			}
		}
	})
	b.count() // what an earlier guard's table has counted
	b.counter.Go(b.keepCounting)
	return b, nil
}

// configure sends a request about the log group.
func configure(socket *netlink.Conn, config *netlink.AttributeEncoder) error {
	encoded, err := config.Encode()
	if err != nil {
		return err
	}
	_, err = socket.Send(netlink.Message{
		Header: netlink.Header{Type: logConfig, Flags: netlink.Request | netlink.Acknowledge},
		Data:   slices.Concat([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0}, net16(logGroup), encoded),
	})
	return err
}

func isAcknowledgement(m netlink.Message) bool { return m.Header.Type == netlink.Error }

func bindLogGroup(socket *netlink.Conn) error {
	config := netlink.NewAttributeEncoder()
	config.ByteOrder = binary.BigEndian
	config.Uint8(configCommand, commandBind)
	config.Bytes(configMode, append(binary.BigEndian.AppendUint32(nil, headerBytes), modeCopyPacket, 0))
	config.Uint32(configThreshold, 1)
	config.Uint16(configFlags, flagSequence)
	err := configure(socket, config)
	// Reports from an earlier guard's table may come ahead of the acknowledgement.
	for acknowledged := false; err == nil && !acknowledged; {
		var replies []netlink.Message
		replies, err = socket.Receive()
		acknowledged = slices.ContainsFunc(replies, isAcknowledgement)
	}
	return err
}

func (b *blockedLog) report(m netlink.Message) {
	if m.Header.Type != logPacket || len(m.Data) < nfHeaderLen {
		return
	}
	body := m.Data[nfHeaderLen:]
	if number := attribute(body, packetSequence); len(number) == 4 {
		sequence := binary.BigEndian.Uint32(number)
		if lost := sequence - b.next; lost > 0 {
			b.observer.BlockedUnseen(uint64(lost))
		}
		b.next = sequence + 1
	}
	b.heard.Store(true)
	if attempt, ok := parseAttempt(attribute(body, packetPayload)); ok {
		b.observer.Blocked(attempt)
	} else {
		b.observer.BlockedUnseen(1)
	}
}

// keepCounting fetches the counter for two rounds after a report. The counter
// moves only just after one, so a quiet fence makes no calls.
func (b *blockedLog) keepCounting() {
	tick := time.NewTicker(countEvery)
	defer tick.Stop()
	for heardBefore := false; ; {
		select {
		case <-b.stop:
			return
		case <-tick.C:
			heard := b.heard.Swap(false)
			if heard || heardBefore {
				b.count()
			}
			heardBefore = heard
		}
	}
}

// count reads the counter and sets it back to 0. Without a table there is nothing to count.
func (b *blockedLog) count() {
	_ = b.conn.use(func(c *conn) error {
		object, err := c.ResetObject(unseenCounter())
		if counter, ok := object.(*nftables.CounterObj); ok && counter.Packets > 0 {
			b.observer.BlockedUnseen(counter.Packets)
		}
		return err
	})
}

// unbind ends the reports, and waits for the reader to get through those that are queued.
func (b *blockedLog) unbind() {
	config := netlink.NewAttributeEncoder()
	config.Uint8(configCommand, commandUnbind)
	if configure(b.socket, config) == nil {
		select {
		case <-b.unbound:
		case <-time.After(time.Second): // A full buffer had no room for the acknowledgement.
		}
	}
}

func (b *blockedLog) close() {
	b.unbind()
	close(b.stop)
	b.counter.Wait()
	b.count()
	b.conn.close()
	b.subscription.close()
}
