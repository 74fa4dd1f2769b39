package cache

import (
	"context"
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/dnsguard/dnsguard/internal/quota"
)

const (
	// maxFetching bounds the large answers that are in memory at once. One has up to 64 KB, and 3 MB once it is unpacked.
	maxFetching = 8
	// maxLarge bounds those and the ones that wait for their turn. One client gets half at most.
	maxLarge = 128

	// suspectFor outlasts the pauses of a client that goes on asking for huge answers.
	suspectFor  = time.Minute
	maxSuspects = 4096
)

// largeAnswers makes queries whose answers may be large take turns. Over UDP, truncation
// shows which those are. An upstream on TCP or TLS gives no such warning, so all the
// queries of a client take turns for a while once it has had a huge answer.
type largeAnswers struct {
	// Suspects have turns of their own, since their names may also be slow.
	truncated, ofSuspects turns
	suspects              *lru.Cache[netip.Addr, time.Time] // until when
}

func newLargeAnswers() *largeAnswers {
	suspects, _ := lru.New[netip.Addr, time.Time](maxSuspects) // It fails only for a size under 1.
	return &largeAnswers{newTurns(), newTurns(), suspects}
}

func (l *largeAnswers) suspect(client netip.Addr) { l.suspects.Add(client, time.Now().Add(suspectFor)) }

func (l *largeAnswers) suspected(client netip.Addr, now time.Time) bool {
	until, ok := l.suspects.Peek(client)
	return ok && now.Before(until)
}

type turns struct {
	queued   *quota.Quota
	fetching chan struct{}
}

func newTurns() turns { return turns{quota.New(maxLarge), make(chan struct{}, maxFetching)} }

// enter waits for client's turn, and reports whether it came. If so, call leave.
func (t turns) enter(ctx context.Context, client netip.Addr) bool {
	if !t.queued.Take(client) {
		return false
	}
	select {
	case t.fetching <- struct{}{}:
		return true
	case <-ctx.Done():
		t.queued.Return(client)
		return false
	}
}

func (t turns) leave(client netip.Addr) {
	<-t.fetching
	t.queued.Return(client)
}
