package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/miekg/dns"

	"github.com/dnsguard/dnsguard/internal/audit"
	"github.com/dnsguard/dnsguard/internal/cache"
	"github.com/dnsguard/dnsguard/internal/config"
	"github.com/dnsguard/dnsguard/internal/service"
	"github.com/dnsguard/dnsguard/internal/upstream"
	"github.com/dnsguard/dnsguard/internal/verdict"
)

// self is the client on whose behalf the embedded guard judges.
var self = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// embedded is the guard inside this process. It is the Backend of the client library.
type embedded struct {
	service *service.Service
	via     *config.Via // nil for none
}

func startEmbedded(opts *options) (*embedded, error) {
	conf, err := configFromFlags(opts)
	if err != nil {
		return nil, err
	}
	e := &embedded{service.New(stderrLogger{}), conf.Via}
	return e, e.service.Apply(service.Block{Config: conf, Upstream: askSystem})
}

func (e *embedded) close() { e.service.Close() }

// askSystem reads resolv.conf for each query, since an MCP server outlives a laptop's changes of network.
func askSystem(ctx context.Context, query cache.Query) (*dns.Msg, error) {
	servers, err := upstream.System()
	if err != nil {
		return nil, err
	}
	return servers.Exchange(ctx, query)
}

// configFromFlags states each flag as a line of the guard block.
func configFromFlags(opts *options) (*config.Config, error) {
	var lines []*config.Line
	add := func(flag string, nth int, word, arg string) {
		lines = append(lines, &config.Line{Word: word, Args: []string{arg}, At: verdict.Origin{File: flag, Line: nth + 1}})
	}
	allowsAny := false
	for i, rule := range opts.allow {
		rule = strings.TrimSpace(rule)
		switch {
		case !strings.EqualFold(rule, "any"):
			add("-allow", i, "allow", rule)
		case !allowsAny:
			add("-allow", i, "unlisted", "allow")
			allowsAny = true
		}
	}
	for i, path := range opts.allowFiles {
		add("-allow-file", i, "allow_file", path)
	}
	for _, flag := range []struct{ name, word, value string }{
		{"-via", "via", opts.via}, {"-audit", "audit", opts.audit}, {"-agent-id", "agent_id", opts.agentID},
	} {
		if flag.value != "" {
			add(flag.name, 0, flag.word, flag.value)
		}
	}
	for i, text := range opts.rules {
		line, err := config.ParseLine(text, verdict.Origin{File: "-rule", Line: i + 1})
		if err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	conf, err := config.Parse(lines, verdict.Origin{File: "flags", Line: 1}, ".")
	if err != nil {
		return nil, err
	}
	if conf.Fence || conf.Gateway != nil || len(conf.Proxy) > 0 {
		return nil, errors.New("-rule: fence, gateway and proxy serve other programs, so they need dnsguard itself")
	}
	if _, asked := conf.Lines["audit"]; asked && conf.Audit.Path == "" {
		return nil, errors.New("standard output carries MCP: give -audit a file")
	}
	// The client library writes each rejection to standard error, with its tool and session.
	conf.Audit.Stream = audit.Nowhere
	return conf, nil
}

// Judge gives the service's verdict on a host and port.
func (e *embedded) Judge(target verdict.Target) verdict.Answer {
	if e.via != nil {
		route := e.route(target)
		return verdict.Answer{Allowed: !route.Denied(), Reason: route.Reason, Addrs: route.Addrs}
	}
	v := e.service.Judge(self, target)
	return verdict.Answer{Allowed: !v.Denied(), Reason: v.Reason, Addrs: v.Addrs}
}

// Transport returns direct, which dials the addresses of a verdict, unless there is a proxy to leave through.
func (e *embedded) Transport(direct *http.Transport) http.RoundTripper {
	if e.via == nil {
		return direct
	}
	return newViaTransport(e, direct)
}

// stderrLogger prints the service's messages for the operator.
type stderrLogger struct{}

func (stderrLogger) Infof(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "guardfetch:", fmt.Sprintf(format, args...))
}
func (l stderrLogger) Warningf(format string, args ...any) { l.Infof("warning: "+format, args...) }
func (l stderrLogger) Errorf(format string, args ...any)   { l.Infof("error: "+format, args...) }
