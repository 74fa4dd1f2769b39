package sandbox

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// kind says what a message between the guard and init means.
type kind byte

// From the guard to init.
const (
	kindPublish kind = iota // the file listens on the host for the next of Config.Publish
	kindSpec                // the file holds the spec
	kindRun                 // start the command
	kindSignal              // the guard got the signal in value
	kindWaker               // the guard is stopping, and a write to the file continues it
)

// From init to the guard.
const (
	kindDNSPackets kind = iota + 16 // these four carry a socket for Listeners
	kindDNSStreams
	kindRedirected
	kindProxy
	kindHostPort // the file listens inside for one of Config.HostPorts
	kindReady    // the namespaces are set up
	kindFailed   // value is the exit code, and text the reason
	kindStopped  // the signal in value stopped the command
	kindExited   // the command exited with value
	kindKilled   // the signal in value ended the command
)

type message struct {
	kind  kind
	value byte
	text  string
	file  *os.File
}

// maxText bounds the text of a message.
const maxText = 4096

// link is one end of the socket pair between the guard and init. The command has neither.
type link struct{ *net.UnixConn }

func newLink(fd int) (link, error) {
	file := os.NewFile(uintptr(fd), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return link{}, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return link{}, errors.New("the link is no Unix socket")
	}
	return link{unixConn}, nil
}

// send passes m on, and closes its file.
func (l link) send(m message) error {
	var rights []byte
	if m.file != nil {
		defer m.file.Close()
		rights = unix.UnixRights(int(m.file.Fd()))
	}
	body := append([]byte{byte(m.kind), m.value}, m.text[:min(len(m.text), maxText)]...)
	_, _, err := l.WriteMsgUnix(body, rights, nil)
	return err
}

func (l link) receive() (message, error) {
	body, control := make([]byte, 2+maxText), make([]byte, unix.CmsgSpace(4))
	n, controlLen, _, _, err := l.ReadMsgUnix(body, control)
	if errors.Is(err, unix.ECONNRESET) {
		// The other end left a message unread, such as a signal. The kernel says that once, ahead of what that end sent.
		return l.receive()
	}
	if err != nil {
		return message{}, err
	}
	if n < 2 {
		return message{}, io.EOF
	}
	m := message{kind: kind(body[0]), value: body[1], text: string(body[2:n])}
	if controlLen == 0 {
		return m, nil
	}
	controls, err := unix.ParseSocketControlMessage(control[:controlLen])
	if err != nil {
		return message{}, err
	}
	fds, err := unix.ParseUnixRights(&controls[0])
	if err != nil {
		return message{}, err
	}
	m.file = os.NewFile(uintptr(fds[0]), "passed")
	return m, nil
}

// messages delivers what arrives, and is closed when the other process is gone.
func (l link) messages() <-chan message {
	out := make(chan message, 1)
	go func() {
		defer close(out)
		for {
			m, err := l.receive()
			if err != nil {
				return
			}
			out <- m
		}
	}()
	return out
}
