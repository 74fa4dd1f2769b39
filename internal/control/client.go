package control

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// Sandbox is a running "dnsguard run".
type Sandbox struct {
	ID   int      // its process ID
	Args []string // its command line

	socket  string
	stopped bool
}

// List returns this user's sandboxes that can be reached from here, by ID.
func List() ([]Sandbox, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	if err != nil {
		return nil, fmt.Errorf("sandboxes need Linux: %w", err)
	}
	prefix := namePrefix()
	var found []Sandbox
	for name := range strings.FieldsSeq(string(table)) {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		if conn, pid, err := dial(name); err == nil {
			_ = conn.Close()
			found = append(found, describe(pid, name))
		}
	}
	slices.SortFunc(found, func(a, b Sandbox) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(found, func(a, b Sandbox) bool { return a.ID == b.ID }), nil
}

func describe(pid int, socket string) Sandbox {
	s := Sandbox{ID: pid, socket: socket}
	if process, err := procfs.NewProc(pid); err == nil {
		s.Args, _ = process.CmdLine()
		stat, _ := process.Stat()
		s.stopped = stat.State == "T"
	}
	return s
}

func dial(socket string) (conn *net.UnixConn, pid int, err error) {
	if conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); err != nil {
		return nil, 0, err
	}
	if pid, err = trustedPeer(conn); err != nil {
		_ = conn.Close()
		return nil, 0, err
	}
	return conn, pid, nil
}

// ask sends a request and reads its response. Events can then be read from the decoder.
func (s Sandbox) ask(r request) (net.Conn, *gob.Decoder, error) {
	if describe(s.ID, s.socket).stopped {
		return nil, nil, fmt.Errorf("sandbox %d is suspended: continue it with fg, and run this in another terminal", s.ID)
	}
	conn, _, err := dial(s.socket)
	if err != nil {
		return nil, nil, fmt.Errorf("sandbox %d has ended", s.ID)
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	in := gob.NewDecoder(conn)
	var answer response
	if err = gob.NewEncoder(conn).Encode(r); err == nil {
		err = in.Decode(&answer)
	}
	if err != nil {
		answer.Error = fmt.Sprintf("sandbox %d did not answer: %v", s.ID, err)
	}
	if answer.Error != "" {
		_ = conn.Close()
		return nil, nil, errors.New(answer.Error)
	}
	_ = conn.SetDeadline(time.Time{})
	return conn, in, nil
}

// Allow adds one rule or more. They are in force when it returns.
func (s Sandbox) Allow(rules ...string) error {
	if size := len(strings.Join(rules, " ")); size > maxRequest/2 {
		return fmt.Errorf("the rules have %d bytes, and one call takes %d", size, maxRequest/2)
	}
	conn, _, err := s.ask(request{Allow: rules})
	if err != nil {
		return err
	}
	return conn.Close()
}

// Watch returns the latest refusals that a rule would end, and then each decision until the sandbox ends.
func (s Sandbox) Watch() (iter.Seq[Event], error) {
	conn, in, err := s.ask(request{})
	if err != nil {
		return nil, err
	}
	return func(yield func(Event) bool) {
		defer conn.Close()
		for {
			var event Event
			if in.Decode(&event) != nil || !yield(event) {
				return
			}
		}
	}, nil
}
