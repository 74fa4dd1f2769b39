package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// spec is all that init needs to know.
type spec struct {
	Config
	// HostSockets are the paths of the Unix sockets to cover.
	HostSockets []string
	// UserNamespace is set if init has one of its own, in which other users' files appear as nobody's.
	UserNamespace bool
}

// Sandbox is the guard's hold on init. Its methods are called in the order Listeners, Run, Close.
type Sandbox struct {
	init      *exec.Cmd
	ended     chan struct{} // closed once init has been reaped
	link      link
	hostPorts relays
}

// setupCapabilities are what init uses. SETPCAP empties the command's bounding set.
var setupCapabilities = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SETPCAP}

// Start begins to set up the namespaces. That goes on while the caller does other work.
func Start(config Config) (*Sandbox, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	s := &Sandbox{ended: make(chan struct{})}
	if s.link, err = newLink(pair[0]); err != nil {
		return nil, err
	}
	// Root needs no user namespace, and without one it sees the owners of files as they are.
	userNamespace := os.Geteuid() != 0 || !hasCapabilities(setupCapabilities)
	if err := s.startInit(pair[1], userNamespace); err != nil {
		_ = s.link.Close()
		return nil, namespaceError("cannot make namespaces", err)
	}
	if err := s.sendSpec(spec{Config: config, UserNamespace: userNamespace}); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Sandbox) startInit(linkFD int, userNamespace bool) error {
	// The link keeps its number, since 3 and up may be descriptors that are meant for the command.
	if _, err := unix.FcntlInt(uintptr(linkFD), unix.F_SETFD, 0); err != nil {
		return err
	}
	attr := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if userNamespace {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = setupCapabilities
	}
	s.init = &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{initName, strconv.Itoa(linkFD)},
		Env:         []string{"GOMAXPROCS=2"},
		SysProcAttr: attr,
		WaitDelay:   time.Second,
	}
	if err := connectStreams(s.init); err != nil {
		return err
	}
	started := make(chan error)
	go func() {
		// Pdeathsig is sent when the thread that started init ends, so this one must last.
		runtime.LockOSThread()
		defer close(s.ended)
		err := s.init.Start()
		started <- err
		if err == nil {
			_ = s.init.Wait()
		}
	}()
	return <-started
}

func (s *Sandbox) sendSpec(spec spec) (err error) {
	for _, port := range spec.Publish {
		file, err := listenFile(loopback4, port)
		if err != nil {
			return fmt.Errorf("cannot publish port %d: %w", port, err)
		}
		if err := s.link.send(message{kind: kindPublish, file: file}); err != nil {
			return err
		}
	}
	if spec.Sockets, spec.HostSockets, err = findHostSockets(spec.Sockets, spec.Env); err != nil {
		return err
	}
	// A file, since the arguments and the environment may be larger than a message.
	fd, err := unix.MemfdCreate("spec", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "spec")
	defer file.Close()
	if err := gob.NewEncoder(file).Encode(spec); err != nil {
		return err
	}
	return s.link.send(message{kind: kindSpec, file: file})
}

// Listeners waits until the namespaces are set up. The caller serves and closes what it returns.
func (s *Sandbox) Listeners() (Listeners, error) {
	var l Listeners
	streams := map[kind]*[]*net.TCPListener{
		kindDNSStreams: &l.DNSStreams, kindRedirected: &l.Redirected, kindProxy: &l.Proxy, kindHostPort: &s.hostPorts.listeners,
	}
	for {
		m, err := s.link.receive()
		if err != nil {
			return l, errInitEnded
		}
		switch m.kind {
		case kindFailed:
			return l, &Error{int(m.value), m.text}
		case kindReady:
			s.hostPorts.start()
			return l, nil
		case kindDNSPackets:
			conn, err := net.FilePacketConn(m.file)
			_ = m.file.Close()
			if err != nil {
				return l, err
			}
			l.DNSPackets = append(l.DNSPackets, conn.(*net.UDPConn))
		default:
			listener, err := fileListener(m.file)
			if err != nil {
				return l, err
			}
			*streams[m.kind] = append(*streams[m.kind], listener)
		}
	}
}

var errInitEnded = errors.New("the sandbox's first process ended early, and the command with it")

// Run starts the command and waits until it, and all that it started, has ended.
// Meanwhile it passes signals on, and stops this process whenever the terminal stops the command.
// Afterwards those signals have no effect on this process.
func (s *Sandbox) Run() (Exit, error) {
	job := newJob(s.link)
	defer job.close()
	if err := s.link.send(message{kind: kindRun}); err != nil {
		return Exit{}, errInitEnded
	}
	messages := s.link.messages()
	for {
		select {
		case sig := <-job.signals:
			job.forward(sig)
		case m, ok := <-messages:
			switch {
			case !ok:
				return Exit{}, errInitEnded
			case m.kind == kindStopped:
				job.commandStopped(syscall.Signal(m.value))
			case m.kind == kindExited:
				return Exit{Code: int(m.value)}, nil
			case m.kind == kindKilled:
				return Exit{Code: 128 + int(m.value), Signal: syscall.Signal(m.value)}, nil
			default:
				return Exit{}, &Error{int(m.value), m.text}
			}
		}
	}
}

// Close ends whatever still runs in the sandbox.
func (s *Sandbox) Close() {
	_ = s.init.Process.Kill()
	<-s.ended
	_ = s.link.Close()
	s.hostPorts.flush()
}

func hasCapabilities(wanted []uintptr) bool {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil {
		return false
	}
	for _, c := range wanted {
		if sets[c/32].Effective&(1<<(c%32)) == 0 {
			return false
		}
	}
	return true
}
