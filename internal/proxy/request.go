package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/dnsguard/dnsguard/internal/verdict"
)

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

var (
	errNotHTTP1  = errors.New("it is not HTTP/1")
	errMalformed = errors.New("it is malformed")
	errNoHost    = errors.New("it names no valid host")
	errScheme    = errors.New("its URL does not start with http://; HTTPS goes through CONNECT")
	errNotProxy  = errors.New("this is a proxy, which takes CONNECT HOST:PORT or an absolute URL")
	errConnect   = errors.New("CONNECT is served only on the port of a proxy line")
)

// readHead reads up to the end of an HTTP head, and leaves that pending.
func readHead(s *stream) ([]byte, error) {
	defer s.expectNothing()
	for start := 0; ; {
		length := bytes.IndexByte(s.pending[start:], '\n') + 1
		line := s.pending[start : start+length]
		switch blank := length == 1 || length == 2 && line[0] == '\r'; {
		case start+length > maxHead:
			return nil, errTooLong
		case length == 0:
			s.expectWithin(headTimeout)
			if err := s.fill(); err != nil {
				return nil, err
			}
		case blank:
			return s.pending[:start+length], nil
		case start == 0 && !bytes.Contains(line, []byte("HTTP/1.")):
			return nil, errNotHTTP1 // no blank line may ever come
		default:
			start += length
		}
	}
}

// request is a plain HTTP request whose head has been read.
type request struct {
	*http.Request
	target   verdict.Target // the port is the one that the request states, if any
	path     string         // as the client spelled it, with the query
	fields   string         // the header's lines, as the client spelled them
	upgrades []string       // the protocols that it may be upgraded to
	reader   *bufio.Reader  // what Body reads from, if that is chunked
}

// readRequest reads a request's head. It refuses whatever a server might read otherwise than the proxy does.
func readRequest(s *stream) (*request, error) {
	head, err := readHead(s)
	if err != nil {
		return nil, err
	}
	text := string(head)
	s.consume(len(head))
	reader := readers.Get().(*bufio.Reader)
	reader.Reset(strings.NewReader(text))
	r := new(request)
	r.Request, err = http.ReadRequest(reader)
	if err == nil && r.ContentLength < 0 {
		r.reader = reader
		reader.Reset(s)
	} else {
		readers.Put(reader)
	}
	if err != nil || r.ProtoMajor != 1 {
		return nil, errMalformed
	}
	_, r.fields, _ = strings.Cut(text, "\n")
	for line := range strings.Lines(r.fields) {
		name, _, isField := strings.Cut(line, ":")
		if !httpguts.ValidHeaderFieldName(name) && (isField || line != "\r\n" && line != "\n") {
			return nil, errMalformed // a folded line, or a space before the colon
		}
	}
	r.upgrades = slices.DeleteFunc(tokens(r.Header["Upgrade"]), hidesHosts)
	return r, r.findTarget()
}

func (r *request) findTarget() (err error) {
	r.target, err = verdict.ParseTarget(r.Host)
	if err != nil || !httpguts.ValidHostHeader(r.Host) {
		return errNoHost
	}
	r.path = r.RequestURI
	switch {
	case r.Method == http.MethodConnect:
	case r.URL.Scheme == "":
	case r.URL.Scheme != "http" || r.URL.Host == "":
		return errScheme
	default:
		authority := r.RequestURI[len("http://"):]
		r.path = "/"
		if end := strings.IndexAny(authority, "/?"); end >= 0 {
			r.path += strings.TrimPrefix(authority[end:], "/")
		}
	}
	return nil
}

func tokens(values []string) (list []string) {
	for _, value := range values {
		for token := range strings.SplitSeq(value, ",") {
			if token = strings.Trim(token, " \t"); token != "" {
				list = append(list, token)
			}
		}
	}
	return list
}

// hidesHosts reports whether a protocol is HTTP/2, whose requests the proxy would not see.
func hidesHosts(protocol string) bool {
	protocol = strings.ToLower(protocol)
	return strings.Contains(protocol, "h2") || strings.Contains(protocol, "http/")
}

// appendHead appends the head that the server gets. It has the client's fields in their order and spelling,
// but states the host and the length of the body anew, so that each can be read in one way only.
// With via set, it is a request to that route's proxy.
func (r *request) appendHead(b []byte, via *verdict.Route) []byte {
	b = append(append(b, r.Method...), ' ')
	if via == nil {
		b = append(b, r.path...)
	} else {
		b = append(append(append(b, "http://"...), via.HostPort()...), strings.TrimPrefix(r.path, "*")...)
	}
	b = append(append(append(b, ' '), r.Proto...), "\r\n"...)
	b = appendField(b, "Host", r.Host)
	for line := range strings.Lines(r.fields) {
		name, value, isField := strings.Cut(line, ":")
		if isField && !isRestated(name) && (via == nil || !strings.EqualFold(name, "Max-Forwards")) {
			// With Max-Forwards a client could have the via proxy answer a TRACE, and so echo the credentials.
			b = appendField(b, name, strings.Trim(value, " \t\r\n"))
		}
	}
	options := slices.DeleteFunc(tokens(r.Header["Connection"]), func(option string) bool {
		return isRestated(option) && (len(r.upgrades) == 0 || !strings.EqualFold(option, "Upgrade"))
	})
	if len(options) > 0 {
		b = appendField(b, "Connection", strings.Join(options, ", "))
	}
	if len(r.upgrades) > 0 {
		b = appendField(b, "Upgrade", strings.Join(r.upgrades, ", "))
	}
	if r.ContentLength < 0 {
		b = appendField(b, "Transfer-Encoding", "chunked")
	} else if r.Header["Content-Length"] != nil {
		b = appendField(b, "Content-Length", strconv.FormatInt(r.ContentLength, 10))
	}
	if via != nil {
		b = appendCredentials(b, via.Via)
	}
	return append(b, "\r\n"...)
}

// restated are the fields that appendHead writes itself or leaves out.
var restated = [...]string{
	"Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade",
	"HTTP2-Settings", "Proxy-Connection", "Proxy-Authorization",
}

func isRestated(name string) bool {
	return slices.ContainsFunc(restated[:], func(field string) bool { return len(field) == len(name) && strings.EqualFold(field, name) })
}

func appendField(b []byte, name, value string) []byte {
	return append(append(append(append(b, name...), ": "...), value...), "\r\n"...)
}

// send writes a request to the server, and streams its body.
func (s *session) send(r *request, via *verdict.Route) error {
	buf := buffers.Get().(*buffer)
	early := int(min(max(r.ContentLength, 0), int64(len(s.client.pending))))
	_, err := s.server.Write(append(r.appendHead(buf[:0], via), s.client.pending[:early]...))
	s.client.consume(early)
	if err == nil && r.ContentLength < 0 {
		err = s.sendChunks(r, buf)
	}
	buffers.Put(buf)
	if err != nil {
		return err
	}
	return s.copy(s.server, s.client, r.ContentLength-int64(early))
}

// sendChunks cuts a chunked body into chunks anew, since servers disagree on where an odd chunk ends.
func (s *session) sendChunks(r *request, buf *buffer) error {
	out := bufio.NewWriter(s.server)
	chunks := httputil.NewChunkedWriter(out)
	for {
		n, err := r.Body.Read(buf[:])
		_, _ = chunks.Write(buf[:n]) // out keeps its first error for Flush
		if errors.Is(err, io.EOF) {
			break
		}
		if err := errors.Join(err, out.Flush()); err != nil {
			return err
		}
	}
	rest, _ := r.reader.Peek(r.reader.Buffered())
	s.client.unread(bytes.Clone(rest))
	readers.Put(r.reader)
	_ = chunks.Close()
	for name := range r.Trailer {
		if isRestated(name) {
			delete(r.Trailer, name)
		}
	}
	_ = r.Trailer.Write(out)
	_, _ = out.WriteString("\r\n")
	return out.Flush()
}
