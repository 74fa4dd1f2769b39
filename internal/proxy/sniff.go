package proxy

import (
	"bytes"

	"golang.org/x/net/http/httpguts"
)

// start is what the first bytes of a connection look like.
type start uint8

const (
	startsOtherwise start = iota
	startsTLS
	startsSSH
	startsHTTP
)

const (
	tlsHandshakeRecord = 22
	sshPrefix          = "SSH-"
)

// sniff reads until it can tell the protocol. All that it reads stays pending.
func sniff(s *stream) (start, error) {
	err := s.wait()
	for ; err == nil; err = s.fill() {
		method, _, complete := bytes.Cut(s.pending, []byte(" "))
		switch {
		case s.pending[0] == tlsHandshakeRecord:
			return startsTLS, nil
		case bytes.HasPrefix(s.pending, []byte(sshPrefix)):
			return startsSSH, nil
		case !httpguts.ValidHeaderFieldName(string(method)): // a method is a token, as a field's name is
			return startsOtherwise, nil
		case complete:
			return startsHTTP, nil
		}
	}
	return startsOtherwise, err
}
