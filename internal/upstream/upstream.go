// Package upstream asks the system's resolver, for a guard that runs without CoreDNS.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/cache"
)

const (
	// udpSize avoids fragments on nearly every path (DNS Flag Day 2020).
	udpSize = 1232
	// failOverAfter is above a resolver's usual time for a name that it has not cached.
	failOverAfter = 500 * time.Millisecond
)

// Servers is recursive resolvers as ADDRESS:PORT, in order of preference.
type Servers []string

// System returns the servers that /etc/resolv.conf names.
func System() (Servers, error) { return FromFile("/etc/resolv.conf") }

// FromFile returns the servers that a resolv.conf names. If it names none, that is this machine, as for the C library.
func FromFile(path string) (Servers, error) {
	conf, err := dns.ClientConfigFromFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot find the system's resolver: %w", err)
	}
	var servers Servers
	for _, server := range conf.Servers {
		if _, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, net.JoinHostPort(server, conf.Port))
		}
	}
	if servers == nil {
		servers = Servers{"127.0.0.1:53"}
	}
	return servers, nil
}

type result struct {
	reply *dns.Msg
	err   error
}

// Exchange is a cache.Exchange. It asks the next server when one fails or is slow,
// and takes the first usable reply of any until ctx's deadline.
func (s Servers) Exchange(ctx context.Context, q cache.Query) (*dns.Msg, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results := make(chan result, len(s))
	for sent, failed := 0, 0; ; {
		if sent < len(s) {
			go func(server string) {
				reply, err := exchange(ctx, server, q)
				results <- result{reply, err}
			}(s[sent])
			sent++
		}
		select {
		case <-time.After(failOverAfter):
		case r := <-results:
			failed++
			if r.usable() || failed == len(s) {
				return r.reply, errors.Join(r.err, ctx.Err())
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r result) usable() bool {
	return r.reply != nil && (r.reply.Rcode == dns.RcodeSuccess || r.reply.Rcode == dns.RcodeNameError)
}

func exchange(ctx context.Context, server string, q cache.Query) (*dns.Msg, error) {
	client := dns.Client{Timeout: time.Minute} // The context ends it sooner.
	if q.OverTCP {
		client.Net = "tcp"
	}
	conn, err := client.DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion(q.Name, q.Type).SetEdns0(udpSize, false), conn)
	if err != nil && (reply == nil || !reply.Truncated) { // A truncated reply may end within a record.
		return nil, err
	}
	return reply, nil
}
