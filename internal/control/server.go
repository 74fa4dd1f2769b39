package control

import (
	"crypto/rand"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// maxOffers is how many earlier refusals a new watcher is shown.
	maxOffers = 20
	// watcherQueue is how far a watcher may fall behind before it misses events.
	watcherQueue = 1024
	// acceptPause gives descriptors time to be freed.
	acceptPause = 50 * time.Millisecond
	// flushTime is how long the last events may hold up the end.
	flushTime = time.Second
)

// Server is a sandbox's end of the channel.
type Server struct {
	listener *net.UnixListener
	allow    func(rules []string) error
	sending  sync.WaitGroup

	mu       sync.Mutex
	watchers map[*watcher]struct{} // nil once closed
	offers   []Event               // the latest refusals that have an offer, one for each
}

type watcher struct {
	conn   net.Conn
	events chan Event
	missed int
}

// Listen serves the channel. allow adds rules to the sandbox, all or none.
func Listen(allow func(rules []string) error) (*Server, error) {
	// The name is random, so that no other user can take it first.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: namePrefix() + rand.Text()})
	if err != nil {
		return nil, err
	}
	s := &Server{listener: listener, allow: allow, watchers: map[*watcher]struct{}{}}
	go s.accept()
	return s, nil
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		if _, err := trustedPeer(conn); err != nil {
			_ = conn.Close()
			continue
		}
		go s.serve(conn)
	}
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	var r request
	if gob.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&r) != nil {
		return
	}
	out := gob.NewEncoder(conn)
	if len(r.Allow) == 0 {
		s.sendEvents(conn, out)
		return
	}
	var answer response
	if err := s.allow(r.Allow); err != nil {
		answer.Error = err.Error()
	}
	_ = out.Encode(answer)
}

func (s *Server) sendEvents(conn net.Conn, out *gob.Encoder) {
	w := &watcher{conn: conn, events: make(chan Event, watcherQueue)}
	if !s.add(w) {
		return
	}
	defer s.remove(w)
	if out.Encode(response{}) != nil {
		return
	}
	for event := range w.events {
		if out.Encode(event) != nil {
			return
		}
	}
}

func (s *Server) add(w *watcher) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchers == nil {
		return false
	}
	for _, event := range s.offers {
		w.events <- event
	}
	s.watchers[w] = struct{}{}
	s.sending.Add(1)
	return true
}

func (s *Server) remove(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watchers, w)
	s.sending.Done()
}

// Publish sends an event to the watchers. It never waits for one.
func (s *Server) Publish(event Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if event.Offer != "" {
		s.offers = append(slices.DeleteFunc(s.offers, func(e Event) bool { return e.Offer == event.Offer }), event)
		s.offers = s.offers[max(0, len(s.offers)-maxOffers):]
	}
	for w := range s.watchers {
		event.Missed = w.missed
		select {
		case w.events <- event:
			w.missed = 0
		default:
			w.missed++
		}
	}
}

// Withdraw keeps from new watchers the earlier refusals that no longer hold.
func (s *Server) Withdraw(allowedNow func(Event) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offers = slices.DeleteFunc(s.offers, allowedNow)
}

// Close sends the watchers their last events, and ends the channel.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	for w := range s.watchers {
		_ = w.conn.SetWriteDeadline(time.Now().Add(flushTime))
		close(w.events)
	}
	s.watchers = nil
	s.mu.Unlock()
	s.sending.Wait()
}
