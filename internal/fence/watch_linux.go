package fence

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// subscription is a netlink socket and the goroutine that reads it.
type subscription struct {
	socket *netlink.Conn
	closed atomic.Bool
	reader sync.WaitGroup
}

// read hands on what arrives until close. An error means that messages were lost, as when the buffer overflows.
func (s *subscription) read(handle func([]netlink.Message, error)) {
	s.reader.Go(func() {
		for {
			messages, err := s.socket.Receive()
			if err != nil && s.closed.Load() {
				return
			}
			handle(messages, err)
		}
	})
}

func (s *subscription) close() {
	s.closed.Store(true)
	_ = s.socket.Close()
	s.reader.Wait()
}

// watcher hears from the kernel of every change that others make to the table.
type watcher struct {
	subscription
	changed chan struct{}
}

func watch() (*watcher, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(socket.JoinGroup(unix.NFNLGRP_NFTABLES), socket.SetReadBuffer(wantBuffer)); err != nil {
		_ = socket.Close()
		return nil, err
	}
	w := &watcher{subscription: subscription{socket: socket}, changed: make(chan struct{}, 1)}
	w.read(func(notices []netlink.Message, err error) {
		if err != nil || slices.ContainsFunc(notices, concernsTable) {
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	})
	return w, nil
}

func (w *watcher) tampered() <-chan struct{} { return w.changed }

// ignore has the kernel drop the notices of c's changes, so that a grant wakes nobody.
func (w *watcher) ignore(c *conn) error {
	const portIDAt = 12 // in the netlink header; BPF loads it as big-endian
	filter, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: portIDAt, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(host32(c.portID)), SkipFalse: 1},
		bpf.RetConstant{Val: 0},
		bpf.RetConstant{Val: math.MaxUint32},
	})
	if err != nil {
		return err
	}
	return w.socket.SetBPF(filter)
}

// concernsTable reads a notice of any kind. All of them name their table in the same attribute.
func concernsTable(notice netlink.Message) bool {
	if len(notice.Data) < nfHeaderLen || notice.Data[0] != byte(table.Family) {
		return false
	}
	return unix.ByteSliceToString(attribute(notice.Data[nfHeaderLen:], unix.NFTA_TABLE_NAME)) == table.Name
}
