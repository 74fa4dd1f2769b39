package fence

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// wantBuffer is the size asked for each socket buffer. A transaction must fit
	// in one. A guard in a user namespace gets only what net.core.wmem_max allows.
	wantBuffer = 16 << 20
	// replyTimeout ends the wait for replies that a failed transaction never sends.
	// It is below linger, and far above what the largest transaction takes.
	replyTimeout = 20 * time.Second
)

// conn is a lasting connection to nftables. After an error it may hold stray replies, and must be closed.
type conn struct {
	*nftables.Conn
	socket *netlink.Conn
	raw    syscall.RawConn
	portID uint32 // names this connection in the kernel's notices of change
	room   int    // bytes that one transaction may have
}

func dial() (*conn, error) {
	c := &conn{}
	var err error
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(c.adopt))
	return c, err
}

func (c *conn) adopt(socket *netlink.Conn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	c.socket, c.raw = socket, raw
	// CapAcknowledge keeps the kernel from sending a failed request back whole.
	err = errors.Join(socket.SetWriteBuffer(wantBuffer), socket.SetReadBuffer(wantBuffer), socket.SetOption(netlink.CapAcknowledge, true))
	var name unix.Sockaddr
	var nameErr, roomErr error
	controlErr := raw.Control(func(fd uintptr) {
		name, nameErr = unix.Getsockname(int(fd))
		c.room, roomErr = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF)
	})
	if err := errors.Join(err, controlErr, nameErr, roomErr); err != nil {
		_ = socket.Close()
		return err
	}
	c.portID = name.(*unix.SockaddrNetlink).Pid
	return nil
}

// redialConn keeps a conn, and dials a new one after each error.
type redialConn struct {
	conn   *conn
	dialed func(*conn) error // optional; it sees each conn before its first use
}

func (l *redialConn) use(request func(*conn) error) error {
	if l.conn == nil {
		c, err := dial()
		if err != nil {
			return err
		}
		if l.dialed != nil {
			if err := l.dialed(c); err != nil {
				_ = c.CloseLasting()
				return err
			}
		}
		l.conn = c
	}
	err := l.conn.socket.SetReadDeadline(time.Now().Add(replyTimeout))
	if err == nil {
		err = request(l.conn)
	}
	if err != nil {
		l.close()
	}
	return err
}

func (l *redialConn) close() {
	if l.conn != nil {
		_ = l.conn.CloseLasting()
		l.conn = nil
	}
}

// explain turns a failure to reach nftables into what the operator has to do.
func explain(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return fmt.Errorf("the fence needs the capability NET_ADMIN (%w): grant it with securityContext.capabilities.add "+
			"in Kubernetes, cap_add in Docker Compose or AmbientCapabilities in systemd; "+
			"in a container, a user other than root gets it only from a binary marked with setcap cap_net_admin=p, as the image's is", err)
	}
	return fmt.Errorf("the fence needs Linux 5.6 or later with nftables, NAT, conntrack zones and NFLOG, "+
		"which sandboxes such as gVisor may lack (%w)", err)
}
