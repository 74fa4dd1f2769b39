package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

// httpSession is the direction from a plain HTTP client to its servers. The client has one server
// connection at a time, which is its own: so no response can reach another client, and a close passes through.
type httpSession struct {
	*session
	known     verdict.Connection // all but what each request adds
	tunnel    *verdict.Route     // where every request goes, if they come inside a tunnel
	responder *responder         // nil until there is a server connection
	toVia     bool               // that connection takes requests for a proxy
}

// serveHTTP judges and forwards requests until the connection ends or becomes a tunnel.
func (s *session) serveHTTP(c verdict.Connection, tunnel *verdict.Route) {
	c.Protocol, c.Evidence = verdict.HTTP, verdict.NoName
	h := httpSession{session: s, known: c, tunnel: tunnel}
	for h.awaitRequest() && h.serveRequest() {
		continue
	}
}

// awaitRequest reports true once a request has begun and the one before is answered. Otherwise it sees the session to its end.
func (h *httpSession) awaitRequest() bool {
	for {
		if err := h.client.wait(); err != nil {
			h.end(err)
			return false
		}
		if h.responder != nil && !h.responder.await() {
			if h.responder.switched {
				go h.copyHalf(h.server, h.client)
			} else {
				h.end(io.EOF)
			}
			return false
		}
		// Some clients send a blank line after a body.
		h.client.consume(len(h.client.pending) - len(bytes.TrimLeft(h.client.pending, "\r\n")))
		if len(h.client.pending) > 0 {
			return true
		}
	}
}

func (h *httpSession) end(err error) {
	if h.responder == nil {
		h.finish()
		return
	}
	h.halfDone(h.server, h.client, err)
}

// serveRequest forwards one request and reports true, or sees the session to its end.
func (h *httpSession) serveRequest() bool {
	r, err := readRequest(h.client)
	c := h.known
	if err == nil {
		c.Target, err = h.targetOf(r)
	}
	if err != nil {
		c = h.known
	} else {
		c.Evidence = verdict.Name
	}
	if err == nil && r.Method == http.MethodConnect {
		if h.dropServer() {
			h.serveTunnel(c)
		}
		return false
	}
	how := toldByResponse
	if r != nil && r.Method == http.MethodHead {
		how = toldByHead
	}
	route := h.judge(c)
	if route.Denied() {
		if err != nil {
			route.Hint = hintFor(err)
		}
		h.record(route)
		if h.dropServer() {
			h.tell(route, refusalOf(route), how)
		}
		return false
	}
	h.record(route)
	return h.reach(route, r, how) && h.forward(route, r)
}

// targetOf returns the host and port that a request is judged for, and goes to.
func (h *httpSession) targetOf(r *request) (verdict.Target, error) {
	target, isConnect := r.target, r.Method == http.MethodConnect
	switch isProxy := h.known.Way == verdict.WayProxy && h.tunnel == nil; {
	case !isProxy && isConnect:
		return target, errConnect
	case !isProxy:
		target.Port = h.known.Target.Port
	case r.URL.Host == "" || isConnect && target.Port == 0:
		return target, errNotProxy
	default:
		target.Port = cmp.Or(target.Port, verdict.HTTPPort)
	}
	return target, nil
}

func hintFor(err error) string {
	switch {
	case isTimeout(err):
		return "The request was refused: its head did not come within " + headTimeout.String() + "."
	case errors.Is(err, io.EOF):
		return "The request was refused: it ends within its head."
	default:
		return "The request was refused: " + err.Error() + "."
	}
}

// reach makes sure that the server connection leads where the request may go. If it cannot, it sees the session to its end.
func (h *httpSession) reach(route *verdict.Route, r *request, how telling) bool {
	// Proxies often allow CONNECT only to port 443, and pass no upgrade on without it.
	toVia := h.tunnel == nil && route.Via != nil && len(r.upgrades) == 0
	switch {
	case h.tunnel != nil:
		h.seenInside(h.tunnel, route)
	case h.responder != nil && h.toVia == toVia && sameServer(h.routes[0], route):
	case !h.dropServer():
		return false
	default:
		dial := dialRoute
		if h.toVia = toVia; toVia {
			dial = dialVia
		}
		if err := h.dial(route, dial); err != nil {
			h.fail(route, err, how)
			return false
		}
	}
	return true
}

func sameServer(a, b *verdict.Route) bool {
	return a.Host == b.Host && a.Port == b.Port && (a.Via == b.Via || a.Via != nil && b.Via != nil && a.Via.Host == b.Via.Host)
}

func (h *httpSession) forward(route *verdict.Route, r *request) bool {
	if h.responder == nil {
		h.responder = newResponder(h.session, r)
	} else {
		h.responder.expect(r)
	}
	if !h.toVia {
		route = nil
	}
	if err := h.send(r, route); err != nil {
		h.end(err)
		return false
	}
	return true
}

// dropServer closes the idle server connection and keeps the client's. If the server
// was first to close, the client has been told of that: it ends the session and reports false.
func (h *httpSession) dropServer() bool {
	if h.responder != nil && !h.responder.dismiss() {
		h.end(io.EOF)
		return false
	}
	h.responder = nil
	h.detach()
	return true
}
