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
)

const (
	// udpSize avoids fragments on nearly every path (DNS Flag Day 2020).
	udpSize = 1232
	// resendAfter is above a resolver's usual time for a name that it has not cached.
	resendAfter = 500 * time.Millisecond
	// maxTries bounds the sockets of one query.
	maxTries = 4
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
func (s Servers) Exchange(ctx context.Context, _ netip.Addr, name string, qtype uint16) (*dns.Msg, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tries := max(maxTries, len(s))
	results := make(chan result, tries)
	resend := time.NewTimer(0)
	defer resend.Stop()
	for sent, failed := 0, 0; ; {
		select {
		case <-resend.C:
			if sent < tries {
				go func(server string) {
					reply, err := ask(ctx, server, new(dns.Msg).SetQuestion(name, qtype).SetEdns0(udpSize, false))
					results <- result{reply, err}
				}(s[sent%len(s)])
				resend.Reset(resendAfter << (sent / len(s)))
				sent++
			}
		case r := <-results:
			failed++
			usable := r.err == nil && (r.reply.Rcode == dns.RcodeSuccess || r.reply.Rcode == dns.RcodeNameError)
			if usable || failed == sent && sent >= len(s) {
				return r.reply, r.err
			}
			if sent < len(s) {
				resend.Reset(0)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// ask asks one server, and again over TCP if the answer is truncated.
func ask(ctx context.Context, server string, query *dns.Msg) (*dns.Msg, error) {
	reply, err := exchange(ctx, "udp", server, query)
	if reply != nil && reply.Truncated {
		reply, err = exchange(ctx, "tcp", server, query)
	}
	if err != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	return reply, nil
}

func exchange(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: time.Minute} // The context ends it sooner.
	conn, err := client.DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return reply, err
}
