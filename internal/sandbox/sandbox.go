// Package sandbox runs one command in namespaces whose only way out is a set of
// listeners that the caller serves. It knows no rule.
//
// Three processes take part. The guard is the caller, and stays in the host's
// namespaces. Init is the same binary again, as process 1 of new network, mount and PID
// namespaces: it sets them up, hands the listeners to the guard, and starts the command.
package sandbox

import (
	"net"
	"syscall"
	"time"
)

// Config says what to run, and what to leave open besides the listeners.
type Config struct {
	Command []string
	Env     []string
	// HostPorts of the host's loopback appear on the sandbox's.
	HostPorts []uint16
	// Publish are ports of the sandbox's loopback that appear on the host's.
	Publish []uint16
	// Sockets are Unix sockets of the host that stay open.
	Sockets []string
	// StrictSockets also closes the Unix sockets that no mount covers.
	StrictSockets bool
}

// The ports of the listeners, on the sandbox's loopback. The last two are set aside for
// experiments (RFC 4727), so no program expects to have them.
const (
	dnsPort        = 53
	redirectedPort = 1021
	// ProxyPort is where the sandbox finds Listeners.Proxy, on 127.0.0.1.
	ProxyPort = 1022
)

// FlushTime is how long the bytes that the command wrote last may take to reach their peers.
const FlushTime = 5 * time.Second

// Listeners are the sandbox's ways out. Each list has one socket for each address family.
type Listeners struct {
	// DNSPackets and DNSStreams get what is sent to port 53 of any address.
	DNSPackets []*net.UDPConn
	DNSStreams []*net.TCPListener
	// Redirected gets every other TCP connection to an address beyond loopback.
	Redirected []*net.TCPListener
	// Proxy is for programs that are told to use an HTTP proxy.
	Proxy []*net.TCPListener
}

// Exit is how the command ended.
type Exit struct {
	// Code is the exit status as a shell reports it: 128 more than the signal, if one ended the command.
	Code   int
	Signal syscall.Signal
}

// The exit codes for a command that was not run, as env(1) has them.
const (
	ExitFailed    = 125
	ExitCannotRun = 126
	ExitNotFound  = 127
)

// Error says why the command was not run.
type Error struct {
	Code    int
	Message string
}

func (e *Error) Error() string { return e.Message }
