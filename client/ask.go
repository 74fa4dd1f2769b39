package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

const (
	// resendAfter is the wait before a datagram is taken for lost. The socket stays
	// open, so a slow reply to an earlier copy still counts.
	resendAfter = time.Second
	// udpSize fits any path without fragments.
	udpSize = 1232
)

// ErrNotAGuard is the cause of a failure if the server answered, but not as dnsguard does.
var ErrNotAGuard = verdict.ErrNoVerdict

// Status is what a server says about itself: whether a fence is active, and whom it exempts.
type Status = verdict.Status

// Status asks the server to describe itself.
func (g *Guard) Status(ctx context.Context) (Status, error) {
	txt, err := g.query(ctx, verdict.StatusQuestion)
	if err != nil {
		return Status{}, err
	}
	return verdict.ParseStatus(txt)
}

// UpstreamFailure has the server try its upstream. It returns why that failed, or "" if it works.
func (g *Guard) UpstreamFailure(ctx context.Context) (Reason, error) {
	txt, err := g.query(ctx, verdict.UpstreamQuestion)
	if err != nil {
		return "", err
	}
	return verdict.ParseUpstream(txt)
}

// reply is the guard's answer, or else a denial and the error that left us without one.
type reply struct {
	verdict.Answer
	err error
}

func (g *Guard) ask(ctx context.Context, target verdict.Target) reply {
	if g.opts.Backend != nil {
		return reply{Answer: g.opts.Backend.Judge(target)}
	}
	// The port makes some lawful names too long for a question.
	// The answer about the name alone lists the ports that it may use.
	asked := target
	if !fitsQuestion(target.String()) {
		asked.Port = 0
	}
	var answer verdict.Answer
	txt, err := g.query(ctx, asked.Question())
	if err == nil {
		answer, err = verdict.ParseAnswer(txt)
	}
	switch {
	case err != nil:
		return reply{verdict.Answer{Reason: GuardUnreachable}, err}
	case answer.Allowed && asked != target && !answer.Ports.Contains(target.Port):
		return reply{Answer: verdict.Answer{Reason: PortNotAllowed}}
	default:
		return reply{Answer: answer}
	}
}

func fitsQuestion(name string) bool {
	lastLabel := name[strings.LastIndexByte(name, '.')+1:]
	return len(name) <= verdict.MaxHostLen && len(lastLabel) <= verdict.MaxLabelLen
}

// query returns the strings of the one CH TXT record at name.
func (g *Guard) query(ctx context.Context, name string) ([]string, error) {
	question := new(dns.Msg).SetQuestion(name, dns.TypeTXT).SetEdns0(udpSize, false)
	question.Question[0].Qclass = dns.ClassCHAOS
	deadline := time.Now().Add(g.opts.Timeout)
	msg, err := g.exchange(ctx, "udp", question, deadline)
	if err == nil && msg.Truncated {
		msg, err = g.exchange(ctx, "tcp", question, deadline)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if msg.Response && msg.Rcode == dns.RcodeSuccess && len(msg.Answer) == 1 {
		txt, ok := msg.Answer[0].(*dns.TXT)
		if ok && txt.Hdr.Class == dns.ClassCHAOS && strings.EqualFold(txt.Hdr.Name, name) {
			return txt.Txt, nil
		}
	}
	return nil, fmt.Errorf("%w: it says %s", ErrNotAGuard, dns.RcodeToString[msg.Rcode])
}

// exchange uses a socket of its own, so that a forged reply must guess the port as well as the ID.
func (g *Guard) exchange(ctx context.Context, network string, question *dns.Msg, deadline time.Time) (*dns.Msg, error) {
	socket, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, network, g.opts.Server)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	for {
		wait := time.Until(deadline)
		if wait <= 0 {
			return nil, os.ErrDeadlineExceeded
		}
		if network == "udp" {
			wait = min(wait, resendAfter)
		}
		msg, _, err := (&dns.Client{Timeout: wait}).ExchangeWithConn(question, &dns.Conn{Conn: socket})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return msg, err
		}
	}
}
