package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
)

const (
	cacheBytes = 64 << 20
	cachePages = 1024
	// cacheTTL leaves a model, or the person who approves its calls, time between two parts.
	cacheTTL = 30 * time.Minute
)

// pageKey names one reader's copy of a page, which another reader's fetch does not replace.
type pageKey struct {
	reader string
	url    string
	form   form
}

// pageCache keeps pages for the readers who may ask for their next part.
type pageCache struct {
	bytes atomic.Int64

	mu    sync.Mutex // makes the steps of put one
	pages *expirable.LRU[pageKey, *page]
}

func newPageCache() *pageCache {
	c := new(pageCache)
	c.pages = expirable.NewLRU(cachePages, func(key pageKey, p *page) { c.bytes.Add(-size(key, p)) }, cacheTTL)
	return c
}

func size(key pageKey, p *page) int64 {
	size := len(key.url) + len(p.url) + len(p.Text)
	for _, origin := range p.redirects {
		size += len(origin)
	}
	return int64(size)
}

// get returns nil if the page is not cached.
func (c *pageCache) get(key pageKey) *page {
	p, _ := c.pages.Get(key)
	return p
}

// put keeps p under key, and under the URL that its redirects led to, which is the one that its reader is shown.
// It keeps p even if it alone is larger than the cache.
func (c *pageCache) put(key pageKey, p *page) {
	c.mu.Lock()
	defer c.mu.Unlock()
	keys := slices.Compact([]pageKey{{key.reader, p.url, key.form}, key})
	p.changed = slices.ContainsFunc(keys, func(key pageKey) bool {
		earlier, found := c.pages.Peek(key)
		return found && (earlier.changed || earlier.Text != p.Text)
	})
	for _, key := range keys {
		c.pages.Remove(key) // Add would replace it without the callback.
		c.pages.Add(key, p)
		c.bytes.Add(size(key, p))
	}
	for c.bytes.Load() > cacheBytes && c.pages.Len() > 1 {
		c.pages.RemoveOldest()
	}
}
