package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minHeadroom keeps a small heap from being collected many times a second while new hosts are resolved.
	minHeadroom = 32 << 20
	// A large heap is mostly cache and lists, which Go's default would let take twice their size.
	minGCPercent = 50
	maxGCPercent = 800
)

// paceCollector sets how far the heap may grow before the next collection, anew after each one. GOGC turns it off.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	sizes := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	metrics.Read(sizes)
	inUse := uint64(1)
	for _, size := range sizes {
		inUse += size.Value.Uint64()
	}
	debug.SetGCPercent(int(min(max(100*minHeadroom/inUse, minGCPercent), maxGCPercent)))
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}
