// Package client puts URLs, connections and JSON under the policy of a dnsguard server.
//
// A resolver never sees a bare address, a redirect, or a second lookup between a check
// and a connection. A [Guard] asks the server for a verdict on each, and dials only the
// addresses in that verdict. The rules on names, ports and addresses are all the server's.
package client

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// ServerEnv names the environment variable that holds the server's address.
const ServerEnv = "DNSGUARD_SERVER"

const (
	// defaultTimeout outlasts the 3 s that the server waits for its upstream.
	defaultTimeout      = 5 * time.Second
	defaultMaxRedirects = 3
	dnsPort             = 53
	resolvConf          = "/etc/resolv.conf"
)

// Options configure a Guard. The zero value suits a pod whose nameserver is dnsguard.
type Options struct {
	// Server is HOST or HOST:PORT. The default is $DNSGUARD_SERVER, else the system's first nameserver.
	Server string
	// Timeout bounds the wait for a verdict, or for all those of one JSON text. The default is 5 s.
	Timeout time.Duration
	// Logger records each rejection. The default is [slog.Default].
	Logger *slog.Logger
	// MaxRedirects is how many redirects HTTPClient follows: 3 if zero, none if negative.
	MaxRedirects int
	// TLSConfig is for Transport and HTTPClient, to trust a private CA for example.
	TLSConfig *tls.Config
	// Backend takes the place of Server in this module's own commands.
	Backend Backend
}

// Backend is a guard inside the same process.
type Backend interface {
	// Judge gives the answer that a server would.
	Judge(target verdict.Target) verdict.Answer
	// Transport returns what carries the requests that were allowed. Direct dials the addresses of a verdict.
	Transport(direct *http.Transport) http.RoundTripper
}

// A Guard asks one dnsguard server for verdicts. It is safe for concurrent use.
type Guard struct {
	opts Options
}

// New returns a Guard. It does not contact the server.
func New(opts Options) (*Guard, error) {
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	opts.MaxRedirects = cmp.Or(opts.MaxRedirects, defaultMaxRedirects)
	if opts.Backend != nil {
		return &Guard{opts}, nil
	}
	server := cmp.Or(opts.Server, os.Getenv(ServerEnv))
	if server == "" {
		servers, err := Nameservers()
		if err != nil {
			return nil, fmt.Errorf("%w; set %s to the guard's address", err, ServerEnv)
		}
		server = servers[0]
	}
	var err error
	if opts.Server, err = withPort(server); err != nil {
		return nil, fmt.Errorf("the guard's address must be HOST or HOST:PORT: %w", err)
	}
	return &Guard{opts}, nil
}

// Server returns the address and port that the Guard asks.
func (g *Guard) Server() string { return g.opts.Server }

// Nameservers returns the system's nameservers, of which there is at least one.
func Nameservers() ([]string, error) {
	conf, err := dns.ClientConfigFromFile(resolvConf)
	if err != nil {
		return nil, err
	}
	if len(conf.Servers) == 0 {
		return nil, fmt.Errorf("%s names no nameserver", resolvConf)
	}
	return conf.Servers, nil
}

func withPort(server string) (string, error) {
	// Unlike a target, a nameserver may have a zone.
	if addr, err := netip.ParseAddr(server); err == nil {
		return netip.AddrPortFrom(addr, dnsPort).String(), nil
	}
	if _, err := netip.ParseAddrPort(server); err == nil {
		return server, nil
	}
	t, err := verdict.ParseTarget(server)
	t.Port = cmp.Or(t.Port, dnsPort)
	return t.String(), err
}
