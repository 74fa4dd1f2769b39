package control

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

// Who may connect is tested through the binary, in test/run.

// listen returns a server, and the client's view of it. It dials no other sandbox of this user.
func listen(t *testing.T, allow func(rules []string) error) (*Server, Sandbox) {
	t.Helper()
	s, err := Listen(allow)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s, describe(os.Getpid(), s.listener.Addr().String())
}

func TestAllow(t *testing.T) {
	got := make(chan []string, 1)
	s, box := listen(t, func(rules []string) error {
		if rules[0] == "bad" {
			return errors.New("not a name")
		}
		got <- rules
		return nil
	})
	want := []string{"a.test", "b.test:22"}
	if err := box.Allow(want...); err != nil || !slices.Equal(<-got, want) {
		t.Errorf("the rules did not arrive: %v", err)
	}
	wantError := func(rule, text string) {
		t.Helper()
		if err := box.Allow(rule); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	wantError("bad", "not a name")
	wantError(strings.Repeat("a", maxRequest), "one call takes")
	s.Close()
	wantError("a.test", "has ended")
}

func TestWatchReplaysOpenOffersAndThenFollows(t *testing.T) {
	s, box := listen(t, nil)
	for _, offer := range []string{"a.test", "", "b.test", "allowed.test", "a.test"} {
		s.Publish(Event{Offer: offer})
	}
	s.Withdraw(func(e Event) bool { return e.Offer == "allowed.test" })
	events, err := box.Watch()
	if err != nil {
		t.Fatal(err)
	}
	s.Publish(Event{})
	s.Publish(Event{Offer: "last.test"})
	s.Close()
	var got []string
	for event := range events {
		got = append(got, event.Offer)
	}
	if want := []string{"b.test", "a.test", "", "last.test"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSlowWatcherIsToldWhatItMissed(t *testing.T) {
	s, _ := listen(t, nil)
	w := &watcher{events: make(chan Event, 1)}
	s.add(w)
	defer s.remove(w)
	for range 4 {
		s.Publish(Event{})
	}
	first := <-w.events
	s.Publish(Event{})
	if next := <-w.events; first.Missed != 0 || next.Missed != 3 {
		t.Errorf("missed %d and then %d", first.Missed, next.Missed)
	}
}
