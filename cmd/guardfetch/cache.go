package main

import (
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

// get returns nil if the page is not cached. A reader may also name it by the URL that its redirects led to.
func (c *pageCache) get(key pageKey) *page {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, found := c.pages.Get(key)
	if !found {
		for _, other := range c.pages.Keys() { // the newest comes last
			candidate, ok := c.pages.Peek(other)
			if ok && other.reader == key.reader && other.form == key.form && candidate.url == key.url {
				p = candidate
			}
		}
	}
	return p
}

// put keeps p even if it alone is larger than the cache.
func (c *pageCache) put(key pageKey, p *page) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages.Remove(key) // Add would replace it without the callback.
	c.pages.Add(key, p)
	c.bytes.Add(size(key, p))
	for c.bytes.Load() > cacheBytes && c.pages.Len() > 1 {
		c.pages.RemoveOldest()
	}
}
