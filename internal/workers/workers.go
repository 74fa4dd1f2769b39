// Package workers runs functions on goroutines that it uses again. A fresh
// goroutine copies its stack several times on the way down through a plugin
// chain, which costs about as much as the query itself.
package workers

import (
	"sync"
	"time"
)

// idleTime is how long a goroutine may be unneeded before it ends.
const idleTime = time.Second

var pool struct {
	mu       sync.Mutex
	idle     []chan func() // the warmest last
	unneeded int           // the least that idle has held since the last trim
	trimming bool
}

// Go runs f as the go statement does. It never blocks; callers bound their own work.
func Go(f func()) {
	pool.mu.Lock()
	n := len(pool.idle) - 1
	if n < 0 {
		pool.mu.Unlock()
		go work(f)
		return
	}
	next := pool.idle[n]
	pool.idle, pool.unneeded = pool.idle[:n], min(pool.unneeded, n)
	pool.mu.Unlock()
	next <- f
}

func work(f func()) {
	next := make(chan func(), 1)
	for ; f != nil; f = <-next {
		f()
		pool.mu.Lock()
		pool.idle = append(pool.idle, next)
		if !pool.trimming {
			pool.trimming = true
			time.AfterFunc(idleTime, trim)
		}
		pool.mu.Unlock()
	}
}

func trim() {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for _, next := range pool.idle[:pool.unneeded] {
		close(next)
	}
	pool.idle = append([]chan func(){}, pool.idle[pool.unneeded:]...)
	pool.unneeded = len(pool.idle)
	if pool.trimming = len(pool.idle) > 0; pool.trimming {
		time.AfterFunc(idleTime, trim)
	}
}
