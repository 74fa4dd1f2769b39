package proxy

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// telling is the form in which a client can understand a refusal.
type telling uint8

const (
	toldByReset telling = iota
	toldByAlert
	toldByResponse
	toldByHead // a response without its body, for a HEAD request
)

const (
	// The alerts of RFC 8446, section 6.
	alertAccessDenied  = 49
	alertInternalError = 80

	// lingerTime is how long a refused client may go on sending. To close
	// at once would reset the connection, and the client might never read why.
	lingerTime = 2 * time.Second
	// glanceTime is the wait for the first bytes of a connection that is refused already, on a port
	// where the server may be the one to speak first. A web client gets lingerTime.
	glanceTime = 250 * time.Millisecond
)

// refusal is what a client is told.
type refusal struct {
	status    int
	errorType string // from the registry of RFC 9209
	reason    string
	hint      string
}

func refusalOf(route *verdict.Route) refusal {
	r := refusal{http.StatusBadGateway, "dns_error", string(route.Reason), route.Hint}
	switch route.Reason {
	case verdict.NoSuchHost, verdict.EmptyAnswer, verdict.UpstreamError:
	case verdict.UpstreamTimeout:
		r.status, r.errorType = http.StatusGatewayTimeout, "dns_timeout"
	case verdict.Overloaded:
		r.errorType = "connection_limit_reached"
	case verdict.PrivateIPRange, verdict.DeniedIPRange, verdict.IPLiteralBlocked:
		r.status, r.errorType = http.StatusForbidden, "destination_ip_prohibited"
	default:
		r.status, r.errorType = http.StatusForbidden, "http_request_denied"
	}
	return r
}

// refuse records a denial, tells the client and finishes the session.
func (s *session) refuse(route *verdict.Route, how telling) {
	s.record(route)
	s.tell(route, refusalOf(route), how)
}

// refuseUnread is refuse for a connection whose protocol is not known yet.
func (s *session) refuseUnread(route *verdict.Route) {
	s.record(route)
	if verdict.IsWebPort(route.Port) || s.arrival.Way == verdict.WayProxy {
		s.client.expectWithin(lingerTime)
	}
	s.client.expectWithin(glanceTime)
	how := toldByReset
	switch first, _ := sniff(s.client); first {
	case startsTLS:
		how = toldByAlert
	case startsHTTP:
		how = toldByResponse
	}
	s.tell(route, refusalOf(route), how)
}

// fail tells the client that an allowed host could not be reached, and finishes the session.
func (s *session) fail(route *verdict.Route, err *DialError, how telling) {
	s.guard.Failed(route, err)
	r := refusal{http.StatusBadGateway, string(err.Kind), string(err.Kind), err.Hint}
	if err.Kind == TimedOut {
		r.status = http.StatusGatewayTimeout
	}
	s.tell(route, r, how)
}

func (s *session) tell(route *verdict.Route, r refusal, how telling) {
	defer s.finish()
	s.detach()
	if how == toldByReset {
		s.broken.Store(true)
		return
	}
	_ = s.client.tcp.SetDeadline(time.Now().Add(lingerTime))
	if how == toldByAlert {
		_, _ = s.client.conn.Write(r.alert())
	} else {
		_, _ = io.WriteString(s.client.conn, r.response(route.HostPort(), how == toldByResponse))
	}
	s.client.closeWrite()
	s.client.consume(len(s.client.pending))
	for s.client.fill() == nil {
		s.client.consume(len(s.client.pending))
	}
}

// alert returns a TLS record with a fatal alert.
func (r refusal) alert() []byte {
	description := byte(alertInternalError)
	if r.status == http.StatusForbidden {
		description = alertAccessDenied
	}
	return []byte{21, 3, 3, 0, 2, 2, description}
}

// response returns an HTTP response. The status line has the reason too, since that is all that many clients show of a failed CONNECT.
func (r refusal) response(hostPort string, withBody bool) string {
	body := fmt.Sprintf("dnsguard blocked %s: %s\n", cmp.Or(hostPort, "this request"), r.reason)
	if r.hint != "" {
		body += r.hint + "\n"
	}
	head := fmt.Sprintf("HTTP/1.1 %d %s (dnsguard: %s)\r\n"+
		"Proxy-Status: dnsguard; error=%s; details=%q\r\n"+
		"Content-Type: text/plain; charset=utf-8\r\n"+
		"X-Content-Type-Options: nosniff\r\n"+
		"Cache-Control: no-store\r\n"+
		"Content-Length: %d\r\n"+
		"Connection: close\r\n\r\n",
		r.status, http.StatusText(r.status), r.reason, r.errorType, r.reason, len(body))
	if !withBody {
		return head
	}
	return head + body
}
