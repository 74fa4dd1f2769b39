package verdict

import (
	"net/netip"
	"net/url"
)

// Way is how a connection reaches the proxy.
type Way string

// The ways in.
const (
	WayProxy   Way = "proxy"   // the client asks for a host, with CONNECT or an absolute URL
	WayGateway Way = "gateway" // a DNS answer pointed at the guard
	WayFence   Way = "fence"   // nftables redirected it
	WayRun     Way = "run"     // a sandbox has no other way out
)

// The ports on which the name in a connection decides.
const (
	HTTPPort  = 80
	HTTPSPort = 443
)

// IsWebPort reports whether port is 80 or 443.
func IsWebPort(port uint16) bool { return port == HTTPPort || port == HTTPSPort }

// Evidence is what the proxy has learnt from the client about where a connection should lead.
type Evidence uint8

// The kinds of evidence.
const (
	NoName    Evidence = iota // its first bytes name no host
	Unread                    // nothing has been read yet
	Name                      // it named the Target
	SSHBanner                 // it began as an SSH client does
	TooMany                   // none was sought, since the client has used up its share of connections
)

// Connection is what is known of a connection, or of one plain HTTP request, when it is judged.
type Connection struct {
	Way      Way
	Client   netip.Addr
	Protocol Protocol
	Evidence Evidence
	// Target always has the port, and has a name if the client has given one.
	Target  Target
	Dialled netip.Addr // the address that the client dialled, if that was not the guard's
	ECH     bool       // the TLS hello may hide another name
}

// Route is the verdict on a Connection. Its zero value denies.
type Route struct {
	Decision
	// NeedsName says that the name in the connection's first bytes must be allowed. For a
	// connection that was Unread nothing else has been decided; for a tunnel it is one more condition.
	NeedsName bool
	// Addrs are the only addresses that may be dialled, the best first.
	Addrs []netip.Addr
	// Via, if it is set, is the HTTP proxy that is given the name instead. It may hold a password.
	Via *url.URL
	// Literal says that Host is a bare address.
	Literal bool
	// Aliases are the host's CNAME targets, for which a later policy may deny it.
	Aliases []string
	// Hint tells a client that is refused more than the reason does.
	Hint string
}

// Denied reports whether the connection may go no further.
func (r *Route) Denied() bool { return r.Outcome == Deny }

// HostPort returns the route's host and port as CONNECT and URLs spell them.
func (r *Route) HostPort() string {
	target := Target{Host: Host(r.Host), Port: r.Port}
	target.Addr, _ = netip.ParseAddr(r.Host)
	return target.String()
}
