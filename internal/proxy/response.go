package proxy

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// maxResponseHead bounds the memory for parsing a response. A longer head is still passed on, as the connection's last.
const maxResponseHead = 64 << 10

// errUnframed says that there is no telling where a response ends, so that no other can follow it.
var errUnframed = errors.New("the response runs until the server closes")

// responder is the direction from a plain HTTP server to the client. It passes
// each response on byte for byte, and parses it only to learn where it ends.
type responder struct {
	session  *session
	server   *stream
	requests chan *request // the one that is not answered yet
	answered chan struct{} // gets a value for each response; closed when there will be no more
	switched bool          // the last response was a 101; read it once answered is closed
	over     atomic.Bool   // set by whichever direction is first to be done with the server

	outstanding bool // used by the other direction only

	offset   int // how many of the server's pending bytes the parser has had
	headLeft int64
}

func newResponder(s *session, first *request) *responder {
	r := &responder{session: s, server: s.server, requests: make(chan *request, 1), answered: make(chan struct{}, 1)}
	r.expect(first)
	go r.run()
	return r
}

// expect announces a request. The one before must have been awaited.
func (r *responder) expect(req *request) {
	r.outstanding = true
	r.requests <- req
}

// await waits for the end of the last response, and reports whether another request may follow.
func (r *responder) await() bool {
	if !r.outstanding {
		return true
	}
	r.outstanding = false
	_, more := <-r.answered
	return more
}

// dismiss keeps the end of an idle server connection from reaching the client. It reports false if that is too late.
func (r *responder) dismiss() bool { return r.over.CompareAndSwap(false, true) }

func (r *responder) run() {
	err := r.passResponses()
	close(r.answered)
	if !r.dismiss() {
		return
	}
	if errors.Is(err, errUnframed) {
		go r.session.copyHalf(r.session.client, r.server)
		return
	}
	r.session.halfDone(r.session.client, r.server, err)
}

func (r *responder) passResponses() error {
	for {
		if err := r.server.wait(); err != nil {
			return err
		}
		select {
		case req := <-r.requests:
			if err := r.passResponse(req); err != nil {
				return err
			}
			r.answered <- struct{}{}
		default:
			// The client might take bytes that nobody asked for as another host's answer.
			return io.EOF
		}
	}
}

// passResponse passes on the interim responses to one request, and the final one.
func (r *responder) passResponse(req *request) error {
	for {
		status, length, err := r.parse(req)
		if err != nil {
			return err
		}
		if err := r.session.copy(r.session.client, r.server, length); err != nil {
			return err
		}
		switch {
		case status == http.StatusSwitchingProtocols:
			r.switched = len(req.upgrades) > 0
			return errUnframed
		case status >= http.StatusOK:
			return nil
		}
	}
}

// parse reads as much of a response as it takes to know how many of its bytes are still to be passed on.
func (r *responder) parse(req *request) (status int, length int64, err error) {
	reader := readers.Get().(*bufio.Reader)
	defer readers.Put(reader)
	reader.Reset(r)
	defer reader.Reset(nil)
	r.offset, r.headLeft = 0, maxResponseHead
	response, err := http.ReadResponse(reader, req.Request) //nolint:bodyclose // to close it would be to read it
	switch {
	case err != nil:
	case response.Body == http.NoBody:
	case response.ContentLength > 0:
		length = response.ContentLength
	case len(response.TransferEncoding) == 0:
		err = errUnframed
	default:
		r.headLeft = untilEOF
		_, err = io.Copy(io.Discard, response.Body)
	}
	parsed := int64(r.offset - reader.Buffered())
	if err != nil || length > untilEOF-parsed {
		return 0, 0, errUnframed
	}
	return response.StatusCode, parsed + length, nil
}

// Read gives the parser the server's bytes. When it asks for more, all that it has had belongs to this response, and is passed on.
func (r *responder) Read(p []byte) (int, error) {
	if r.headLeft <= 0 {
		return 0, errUnframed
	}
	if r.offset == len(r.server.pending) {
		err := r.session.copy(r.session.client, r.server, int64(r.offset))
		if r.offset = 0; err == nil {
			err = r.server.fill()
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				r.session.broken.Store(true)
			}
			return 0, err
		}
	}
	n := copy(p, r.server.pending[r.offset:])
	r.offset += n
	r.headLeft -= int64(n)
	return n, nil
}
