package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	quietCheck = 500 * time.Millisecond
	// quietAllocation is the most that a quiet broker allocates between two checks.
	quietAllocation = 512 << 10
	// leastGarbage is the least that is worth a collection.
	leastGarbage = 4 << 20
)

// tendHeap adjusts the soft limit, and gives unused memory back to the system whenever
// the broker has gone quiet, until ctx ends. The runtime alone keeps twice the live
// heap for good, and after a wave of TLS handshakes that is most of the process.
func tendHeap(ctx context.Context, limiter *softLimiter) {
	ticker := time.NewTicker(quietCheck)
	defer ticker.Stop()
	var tracker garbageTracker
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		allocated, live, stacks := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
		limiter.adjust(int64(live + stacks))
		if tracker.due(allocated, live) {
			runtime.GC() // a sync.Pool, such as that of the index's pages, empties only in a second collection
			debug.FreeOSMemory()
		}
	}
}

// garbageTracker holds the bytes ever allocated, as of the last check and the last return.
type garbageTracker struct{ checked, returned uint64 }

// due waits for garbage in proportion to the live heap, which a collection has to walk.
func (g *garbageTracker) due(allocated, live uint64) bool {
	quiet := allocated-g.checked <= quietAllocation
	g.checked = allocated
	if !quiet || allocated-g.returned < max(leastGarbage, live/32) {
		return false
	}
	g.returned = allocated
	return true
}
